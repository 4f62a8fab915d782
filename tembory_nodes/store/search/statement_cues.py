"""The wording that marks a lasting statement, one block per language.

Rules see folded words, one space apart, without apostrophes, and with "," for every pause and at the end.
A rule is its possible first words, then a regular expression for what follows, in which

    {name}  is a word list      %  is any letters within a word
    ~       is up to 4 words    …  is up to 12 words, across pauses

Before a rule, ^ says that it must open a clause, as an order does, and ? that it does not count beside a
word from `one_off`. An indented line continues the one above, after a space unless it starts with |
or that one ends with a backslash.
"""


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


SPELLINGS = {
    "im": "i am", "ive": "i have", "id": "i would", "dont": "do not", "doesnt": "does not",
    "cant": "can not", "cannot": "can not", "wont": "will not", "mustnt": "must not", "isnt": "is not",
    "shouldnt": "should not", "havent": "have not", "youd": "you would", "youre": "you are",
    "shes": "she is", "hes": "he is", "pls": "please", "plz": "please", "ur": "your", "ill": "i will",
    "vc": "voce", "vcs": "voces", "pra": "para", "pro": "para o", "q": "que", "hab": "habe",
    "moechte": "mochte", "koennen": "konnen", "koennt": "konnt", "duerfen": "durfen", "hoer": "hor",
    "hoeren": "horen", "fuer": "fur", "kuenftig": "kunftig", "zukuenftig": "zukunftig", "waere": "ware",
}  # fmt: skip

# A clause starts after an opener, and fillers do not end its start.
CLAUSE_OPENERS = _set(", ? please kindly btw fyi but bitte aber ubrigens favor porfa pf pfv mas pero stp svp")
FILLERS = _set("""
    hi hey hello ok okay oh ah um well so and also just yes yeah thanks actually anyway now then ps again
    seriously sorry oi ola bom boa dia tarde noite e entao olha sim obrigado obrigada tambem alias hola oye
    bueno buenas y vale mira gracias ademas tambien hallo moin danke und ach ja ubrigens auch einfach
    bonjour salut et merci ciao grazie 1 2 3 4 5
""")
# After these a cue is supposed or asked about, not stated.
SUPPOSING = _set("if whether unless suppose do did am should can could would ob falls wenn")

ABBREVIATIONS = "mr|mrs|ms|mx|dr|dra|prof|sr|sra|srta|st|vs|bzw|ca|nr|hr|fr|approx"
MAIL_HEADERS = (
    r"(?:begin )?forwarded message|original message|(?:mensagem|mensaje) (?:encaminhada|reenviado|original)"
    r"|weitergeleitete nachricht|urspr.ngliche nachricht|message transf.r.|messaggio inoltrato"
    r"|(?:from|von|de|da): .{1,120}\n(?:to|sent|date|subject|an|gesendet|datum|betreff|para|enviado|data|fecha)"
    r"|(?:on|am|em|el) .{5,120}(?:wrote|schrieb.{0,80}|escreveu|escribi.):\s*$"
)
# What a user says before a text that is not their own.
PASTE_LEAD_INS = (
    r"summari[sz]e|translate|proofread|rewrite|rephrase|resum[aei]r?|tradu(?:za|z|ce|cir|zir)|zusammen(?:fassen)?"
    r"|.bersetzen?|wrote|writes|says|escreveu|escribi.|schreibt|schrieb"
    r"|(?:this|following|attached|their|his|her|est[ae]|ess[ae]|seguinte|siguiente|diese[nrs]?|folgende[nrs]?) "
    r"(?:letter|e-?mail|text|message|review|document|article|carta|texto|mensa\w+|correo|documento|brief|nachricht|dokument)"
)
# How a short sentence ends when its subject is in the sentence beside it.
DANGLING = (
    r"(?:remember|note|forget|do|use|say|doing|me|mention|like|to) (?:this|that|it)(?: again| any ?more)?"
    r"(?: from now on| in(?: the)? future| for .*)?|(?:this|that|it) in mind.*|^for future reference"
    r"|\b(?:isso|isto|disso|disto|eso|esto|recuerdalo|tenlo en cuenta)(?: de novo| novamente| otra vez| mais)?"
    r"|a hacerlo|\bdas(?: bitte)?(?: nie wieder| nicht mehr| nicht noch ?mal| merken)?|daran"
)

_SHARED_WORDS = r"""
one_off = \b(yet|today|tonight|tomorrow|this (time|one|once)|for now|right now|at the moment|just now
    |(this|that|the|my) (\w+ )?(order|booking|reservation|flights?|trip|ticket|parcel|package|certificates?)
    |cancel%|proceed|refund%|go ahead|transfer%|ainda|hoje|amanha|por enquanto|(desta|dessa) vez|(o|este|esse) pedido
    |todavia|aun|hoy|(?<!la )manana|por ahora|esta (vez|noche)|(el|este) pedido|noch nicht|heute|diesmal
    |(?<!am )morgen|vorerst|erst ?mal|(die|diese) bestellung|stornier%|aujourdhui|oggi|domani)
for_good = \b(always|never|ever|any ?more|again|sempre|siempre|nunca|jamais|jamas|immer|nie|niemals)
not_a_command = %tive|%teve|%tuve|soube|pude|disse|houve|fue|dije|hice|supe|pense|imagine|llegue|probe|escuche|antes
    |desist%|recebe%|respondem?|responden|atendem?|atienden?|parece%|aparece%|acontece|sabe%|serve|sirve|permite
    |tienen?|puede%|pode%|viene%|consegue%|vale|abre|sale|entende%|entiende%|esquece%|olvide%|dejes|cambies|pares?
stated = (?![^,?]{0,80}\?)
# Medical and dietary words share their stems across these languages.
condition = %all?erg%|%intoleran%|%unvertrae?glich%|anaph?[yi]la%|(co?e|zo)liac%|%zoliakie|celiach%|diabet%
    |as(th?)?ma(tic%|tiker%)?|epile[pt]%|d[iy]sle[xs]%|legasthen%|autis[mt]%|adh[ds]|tdah|h[iy]perten[st]%
    |arth?rit%|arthrose
    |artros[ei]s?|migra[in]%|enxaquecas?|parkinson%|alzheimer%|demen[tcz]%|crohn%|colitis|ibs|copd|ptsd|ocd
    |f[iy]bromi?y?algi%|s[ck]lerose|e?sclerosi?[es]|ana?emi%|insomni%|insonia|tinnitus|glau[ck]om%|lupus
    |h[iy]po(th?[iy]r|gl[iy])%|ha?emo(ph|f)il%|dalton%|%(ph|f)obi(a|e|c|co|ca)|reflux%|gastrit%|eczema
    |endometrios%|osteoporos%|apnea|apnoea?|dial[iy]s%|chemo%|quimio%|insulin%|[wv]arfarin%|cholesterol
    |colesterol|bipolar|depress(ion%|ao)|depresion|vertigo
diet = veg(an|etari)%|pesc[ae]tari%|halal|kosc?her|casher|keto%|low (carb|fodmap|sodium|salt|sugar|fat)
"""

_ENGLISH_WORDS = r"""
en_kin = son|daughter|kids?|child|children|baby|toddler|wife|husband|partner|mother|father|mum|mom|dad|parents
    |boy|girl|(girl|boy)friend|grand%|family|household|brother|sister|dog|cat|twins|youngest|eldest|oldest
en_adverb = (really|also|just|actually|still|now|always|generally|usually|normally|much|strongly|definitely
    |absolutely|simply|honestly|personally|typically|currently|both|all|do|physically|strictly)[ ]
en_state = {condition}|{diet}|deaf%|blind|colou?r ?blind|disabled|pregnant|breastfeeding|nursing(?= ,| my| a )
    |hard of hearing|(visually|hearing|mobility) impaired|partially sighted|wheelchair|housebound|muslim|jewish
    |hindu|jain|sikh|teetotal%|sober|alcoholic|in recovery|(gluten|dairy|nut|sugar|lactose|meat) free
    |plant based|immuno%|left handed|expecting (a baby|twins)|light sleeper|recovering from|back to eating
    |non ?binary|neurodivergent|sensitive to|(afraid|scared|terrified) of
    (heights|flying|dogs|needles)|on (a |an )?~ (diet|budget|income|crutches|oxygen|pension|{en_drug})
    |(native|fluent) ~ speaker|amputee|para?plegic|(sea|car|travel|motion) ?sick|non ?smoker
en_drug = medications?|meds|pills|tablets|blood thinners?|anti(depress|coagul|histamin|biotic)%|statin[se]?
    |beta ?blo%|lithium|%(formin|pril|olol|statin|sartan|alin[ae]?|oxetin[ae]?|oxin[ae]?|azole|azepam)|{condition}
en_ailment = {condition}|(heart|kidney|liver|lung|skin|back|knee|hip|thyroid|medical|health|mobility|hearing)
    (condition|disease|problem|issue|failure|loss|trouble|aid)s?|disease|disorder|syndrome|disability|cancer
    |impairment|blood pressure|pacemaker|epi ?pen|gout|anxiety|chronic|implant|sensitivity|stutter|ms
    |(low|poor|bad|limited|reduced|weak) (vision|eyesight|mobility|hearing|back|knees?|hip|heart)
    |(guide|service|assistance) (dog|animal)|(trouble|difficulty) (walking|hearing|reading|seeing|with stairs)
en_act = answer|reply|respond|write|speak|talk|call|phone|ring|text|e ?mail|mail|message|contact|send|cc|bcc
    |copy|use|include|add|mention|suggest|recommend|offer|show|give(?! up| in\b)|provide|list|explain|format
    |address|refer|ask|tell|remind|notify|book|ship|deliver|leave|put|charge|bill|schedule|share|store|save
    |translate|summari[sz]e|cite|quote|confirm|check|double check|apologi[sz]e|assume|substitute|swap|replace
    |order|sign|greet|display|convert|round|print|attach|bring up|repeat|say|start|end|begin|pick|choose|seat
    |wrap|pack|knock|warn|run|commit|push|delete|modify|touch|change|edit|indent|highlight|sort|spell|invoice
    |forward|disturb|bother|spam|sell|upsell|renew|guess|generate|output|return|break|specify|do (that|this)
    |sugar ?coat|lecture|patroni[sz]e|abbreviate|rewrite|reformat|refactor|invent|make (things |stuff )?up|swear|pad
en_acting = (send|call|phon|ring|text|e ?mail|mail|messag|contact|us|add|suggest|recommend|offer|ask|tell|say
    |show|apologi[sz]|remind|mention|writ|repeat|putt|includ|giv|explain|leav|shar|spamm|referr|bring|start
    |end|try|notify|charg|deliver|doing th)(ing|at|is)
en_idiom = mind|give up|stop|forget|worry|hesitate|be afraid|let|lose|know|think|thought|been|had|seen|heard
    |got|get|have|was|is|a|an|the|here|there|good|great|nice|fun|happy|glad|so|too|to|in|on|up|easy|did|done
    |love|remember|believe|stay|underestimate|doubt|say never|gonna|came|knew|felt|saw|quit|take|keep|be|cool
    |awesome|better|ready|welcome|look|feel|make|follow|with|for|my|by|at|again|ever|\w+(ing|[^e]ed|[^s]s|ly)
en_style = wordy|verbose|chatty|short%|brief%|concise%|simple|formal%|informal%|casual|plain|polite|direct
    |blunt|detailed|terse
    |bullet%|metric|imperial|celsius|fahrenheit|emojis?|jargon|markdown|to the point|(under|below|to) \d+
en_language = english|spanish|german|portuguese|french|italian|dutch|polish|turkish|arabic|chinese|japanese
    |russian|hindi|korean|swedish|greek|mandarin|ukrainian
en_sick = (sea|car|travel|motion) ?sick%
en_output = answers?|repl(y|ies)|responses?|messages?|e ?mails?|explanations?|summar(y|ies)|invoices?|receipts?
    |dates|times|prices|amounts|measurements|units|temperatures|code|examples|recipes|deliveries|parcels|packages
    |orders|bookings|meetings|appointments|reminders|notifications|updates|correspondence|communication|meals
en_nouns = answers|replies|responses|messages|emails|invoices|receipts|dates|times|prices|amounts|measurements|recipes
    |deliveries|parcels|packages|meetings|appointments|reminders|notifications|meals|everything|summaries
en_channel = e ?mails?|texts?|sms|phone|whatsapp|post|chat|writing|letter|calls?
en_time = (?<!at )\d+%|noon|midday|(morning|afternoon|evening|night|weekend|weekday|(mon|tues|wednes|thurs|fri|satur
    |sun)day)s|in the (morning|afternoon|evening)|at night|during the (day|week)
en_food = meat|pork|beef|fish|seafood|shellfish|dairy|gluten|wheat|nut|nuts|peanut|peanuts|egg|eggs|soy|sugar|alcohol
    |caffeine|lactose|milk|sesame|salt|carbs|garlic|onions|cheese|coffee|spicy|latex|penicillin
en_order = contact|call|text|email|message|reach|reply|answer|respond|send|use|write|deliver|ship|book|show
en_lead = {en_order}|ring|knock|leave|put|ask|check|confirm|warn|tell|add|include|give|mention|cite|let|explain|remind
en_month = january|february|march|april|may|june|july|august|september|october|november|december
en_lone = email|emails|text|texts|metric|english|aisle|window|vegan|vegetarian|halal|kosher|mornings|weekends
en_trigger = dairy|gluten|milk|nuts|shellfish|caffeine|coffee|wine|eggs|food|perfume|lactose|wheat|lights
en_hours = (after|before) \d+%|(morning|afternoon|evening|weekend|(mon|tues|wednes|thurs|fri|satur|sun)day)s
"""
_ENGLISH = r"""
# Time and scope
from (now|here|today|this point) (on|onwards?|forward|out)
^ going|moving forward(?= ,| please| i | {en_act})
going forward(?= ,)
henceforth \S+
in|for (future(?= ,| please| i | reference| orders| bookings| {en_act})|the future ,? ?(please|always|never
    |do not|{en_act})|(all|any|every) ~ (future|answers?|repl%
    |responses?|orders|bookings|messages))
^ whenever|anytime|when|if (i|we) (ask|order|book|say|send|request|paste|write|mention) … (always|never)
whenever|anytime (you (?!need|want|are|can|feel|have|like|get)\w+|(i|we) (ask|order|book|say|send|request|paste|buy))
every|each|any time (you {en_act}|(i|we) (ask|order|book|say|send|request|paste|buy))
^ when|if (you {en_act}|{en_acting}|i (ask|say|order)) … (, |please )(always |never |do not )?{en_act}(?! me know)
by default ,? ?(please )?{en_act}
^ default to
# Orders
^ always|never (ever )?(?!{en_idiom} |full )[a-z]+ \w+
^ always|never (, )?(ever )?({en_act}(?! never)|(keep|make|take|get|let|be) (sure|it|me|my|your|the|{en_style}))
^? do not (ever )?{en_act}(?! it (?!again|with|at|on|in|to)| me (that|you|wrong)| up)
please (do not|never) (?!{en_idiom} |cancel)\w+ ~ (again|any ?more|ever)
can|could|would|will (you|u) (please )?(always|never|only {en_act}|stop {en_acting}|not {en_act}|avoid
    |refrain|be (less|more) {en_style}|keep ~ {en_style}|(call|address|refer to) me (as|by))
you (should|must|can|may|are to|need to|have to) (always|never|only|not|no longer) {en_act}
you (can|may) (now ({en_act})|({en_act}|start|resume) ~ (again|now|from now)|stop {en_acting}|drop the)
want|need|like you (to (always|never|only|stop)|not to|to not) \w+
make|be sure (to |you |that you )?(always|never)
^ stop|quit {en_acting}
^ avoid|refrain|skip|unsubscribe (?!this|that|it|to )\w+
^ only {en_act}
^? {en_order} ~ (only|by default|at all times|every time)
^ keep (your |the |all |all your )?(answers?|repl%|responses?|messages?|e ?mails?|explanations?|tone|code)
^ keep|be|make (it |things |everything |them |your \w+ )?(more |less |very )?{en_style}
^ answer|reply|respond|write|speak|talk (to me |me |back |only |everything )?(in |with |using )?((?!an? )\w+ )?\
    ({en_language}|{en_style})
^ use|stick|give|show ~ ({en_style}|(british|american|uk|us) (english|spelling)|pronouns|\d+ hour|tabs|spaces
    |my (first|last|full|work|middle) \w+|they them|she her|he him|(prices|times|dates|amounts) in)
^ contact|reach|notify|message|text|email me (by|via|on|through|over) (?!\d)\w+
^ send|address|cc|bill (all|every|everything)
^ call|address me (?!back|at|on|when|if|now|later|tomorrow|today|asap|in|about|to|a |crazy|right|please)\w+
can|just call me (?!back|at|on|when|if|now|later|tomorrow|today|asap|in|about|to|any|right|please)\w+
^ refer to me
i go by
my (pronouns|preferred \w+|preference is|(dietary|accessibility) \w+|(max% |\w+ly )?(budget|limit|max|maximum
    |ceiling) (is|cap|for ~ is)
    |time ?zone is|(working|work|office) hours are|religion|(eyesight|hearing|vision|english) is)
pronouns (are )?(she|he|they)
^ no (more \w+ing|(more )?(\w+ )?({en_channel}|emojis?|{en_food}|marketing|newsletters?|offers|jargon|ads
    |substitut%|deliveries|bullet%|markdown|spoilers)(?= ,| please| for| in| after| before| on| ever))
^ {en_lone} ~ only(?= ,| please)
under no circumstances
# Requests to remember
^ remember (that (?!time|one|day)\w+|this(?= ,| for)|that(?= ,| for)|, |(i|my|we|our) \w+){stated}
^ note (that|this|down|, |i|my)
^ keep|bear (this |that |it )?in mind
^ do not forget (that |, )?(i|my|we)
for (the record|your records|next time)
make a note
# Preferences and habits
? i|we {en_adverb}*(prefer|(would|had) {en_adverb}*rather)
? i|we would {en_adverb}*(prefer|like|appreciate) (it )?(if you|you to (always|never|{en_act})|(all
    |every) ~ (answers|replies|e ?mails))
? i|we would {en_adverb}*prefer (?!to (use|pay|keep|change|go)|the |a (full|travel))\w+
? i|we {en_adverb}*(hate|dislike|detest|loathe|despise|can not (stand|bear|abide)|do not {en_adverb}*(like|enjoy
    |care for)|am not (a |a big )?(fan of|keen on)) (?!(it|that|this|them) ,|to (say|see|hear|ask))\w+
? i|we {en_adverb}*(do not|never|no longer) (ever )?(want|wish) (any|you|to (be \w+ed|receive|get|hear|see)|\w+s
    |{en_food})
i|we {en_adverb}*like (my \w+ \w+|(it when you)|(short|brief|detailed|concise) \w+)
i|we (always|only|usually|never) (want|need(?! an? | to )|order|fly|travel|book|pay|buy|wear|use|eat|drink
    |speak|read|shop
    |answer|check|pick up)
# Health, diet and belief
i|we {en_adverb}*(am|are|have (been|become|gone|turned)|went|became) \
    ((?!(for|about|to|at|with|of|in|the|\w+ing) )\w+ ){0,3}?{en_state}
i|we {en_adverb}*(am|are) in a wheelchair
^ were|as|being (a |an |both |all |strict )+(\w+ )?{en_state}
^ were|being {en_state}
i|we {en_adverb}*(get|suffer|break out|come out|have) ~ (migraines|seizures|hives|rash|panic attacks|reactions?
    |{en_sick})
i|we {en_adverb}*(struggle|have a hard time|find it (hard|difficult)) (with |to )?(stairs|walk%|read%|hear%|typ%|small
    |long|phone|stand%)
doctor|gp|dietitian|cardiologist|midwife ~ (avoid|not to|no|off|cut|can not|should not|must not|put me on)
i|we (have|need|am trying|try) to (avoid|limit|watch my|cut (out|down on)|stay (off|away from)) ~ {en_food}
{en_food} (\w+ )?((could|can|will|would) (kill|hospitali[sz]e)|(is|are) (a no|off limits|out|fine (now|again))
    |(does|do) not agree|upsets?|triggers?)
i|we {en_adverb}*(have|suffer from|live with|(was|am|got) (\w+ )?diagnosed|developed|carry|wear|do not have
    |no longer have) ~ {en_ailment}
i|we {en_adverb}*(take|am (no longer |not )?taking|stopped taking|started|am off|no longer take) ~ {en_drug}
i|we {en_adverb}*(use|need|require|rely on|walk with|am using) ~ (wheelchair|screen ?reader|cane|walker|crutches
    |large (print|text|font)|captions|subtitles|step free|accessible|sign language|braille|ground floor
    |hearing aids?|mobility|walking (stick|frame)|interpreter|magnifier)
i|we {en_adverb}*(keep|eat|follow|observe|fast) ~ ({diet}|diet|sabbath|shabbat|ramadan|lent|\w+ free)
i|we {en_adverb}*(do not|can not|no longer|must not|should not|am not (allowed|able) to|am unable to) {en_adverb}*\
    (eat|drink|drive|smoke|tolerate|digest|speak|swim|climb|lift|hear(?! you| back)|walk|fly|have {en_food}
    |(do|manage|use|take) (the )?(stairs|phone|calls|{en_food})|(read|see) (small|well|very))
i|we {en_adverb}*(avoid|gave up|(have )?(quit|cut out|stopped|given up)|react to|am off) (\w+ )?({en_food}
    |drinking|smoking)
i|we (can )?(eat|drink|drive|have {en_food}) ~ (again|now)
my|our (\w+ ){0,3}?{en_kin}s? {en_adverb}*((is|are) (\w+ ){0,3}?{en_state}|(has|have|suffers from|takes|uses|needs)
    ~ ({en_ailment}|{en_drug}|wheelchair)|(can not|does not|do not|will not) (eat|drink|have {en_food}|walk))
my|our (\w+ ){0,2}(allerg%|intolerance|diabetes|asthma|epilepsy|disability|wheelchair|medication|pregnancy)
^ allergic|vegetarian|vegan|diabetic|coeliac|celiac (to|here)
{en_trigger} (\w+ )?(makes?|gives?) me ~ (sick|ill|hives|rash|migraines?|headaches?|nause%|bloated)
# Constraints
? i|we can (only|never) (?!imagine|hope|say|thank|see|find|guess|dream|get|forget)\w+
i|we {en_adverb}*(am|are) (only |never |not |usually )?(available|unavailable|home|at home|free|reachable|at work
    |away|busy|in|around) (on |after |before |from |between |until |at )?{en_time}
? i|we {en_adverb}*(can not|do not) (\w+ ){1,4}?(on |after |before |between )?(?<!the )(?!\d{3}){en_hours}
i|we {en_adverb}*(only )?work (\w+ )?(nights?|shifts?|from home|remotely|(from |until |on )?{en_time})
i|we (do not (have|own)|have no|have not got|no longer (have|own)) (a |an |any )?(car|oven|printer|smartphone
    |microwave|freezer|computer|(driv% )?licen[cs]e|credit card|lift|elevator|internet|wifi|whatsapp|kitchen|tv)
i|we (can not|never|do not|will not) (want to )?(spend|afford|pay|go) (\w+ )?(more than|over|above)
^ nothing (over|above|with|before|after|spicy)
i|we {en_adverb}*(live|am|are) on (the )?\w+ floor
mornings|afternoons|evenings|weekends|weekdays|mondays|tuesdays|wednesdays|thursdays|fridays|saturdays|sundays
    ~ (work (best |better )?for|(are|is) (best|out|impossible|off|no good|bad)|i (can not|am not|work))
# Said of the thing, or by way of a hint
?{en_nouns} ~ (should|must|need to|have to|are to) (always |never |only |not )?(be|go|use|include|have(?! \w+ed| been)
    |come|stay)
all|every|each|any (\w+ ){0,2}{en_output} ~ (should|must|needs? to|has to|have to)
^ make sure (that )?(all|every|each|your|everything|nothing)
?i|we {en_adverb}*(want|need|like|expect|would like) (all |my |the |your |every )*(\w+ )?{en_output} (in|to be
    |as|by|with%
    |sent|kept|short|left|delivered)
i|we {en_adverb}*(like|love) ~ (best|better|more than)(?= ,| when| \w+ ,)
i|we (am|are) (not |un)comfortable (with|\w+ing)
i|we do not mind ~ (any ?more|now|again)
best|only|easiest way to (reach|contact|get hold of) (me|us)
^ no need to (keep |always )?({en_act}|{en_acting})
you do not (need|have) to (keep {en_acting}|{en_act} ~ (every|each|any ?more|always))
^ feel free to {en_act} ~ again
^ leave|cut|drop|lose|omit|ditch (out )?(the|all|any) (\w+ )?({en_style}|disclaimers?|small talk|pleasantries
    |preambles?
    |apologies|intros?|fluff|formalities|greetings?)
^ {en_lead} … (if|when|whenever) (i am|we are|nobody is|no one is|possible|i (ask|order))
everyone|people|friends calls? me
^ it|its (is )?(dr|mr|mrs|ms|mx|doctor|professor) … not
^ short|shorter|brief|simple|plain|fewer|less (\w+ )?({en_output}|english|text|words|language|emojis
    |jargon) (, )?(please|only)
^ forget|ignore|disregard|scrap (what i (said|told you)|(my|the|that) ~ (rule|preference|restriction|instruction))
i|we (will not|refuse to) (fly|eat|use|buy|stay|travel|drive|wear|take)
i use (they|she|he) (them|her|him|they)
^ do not be (so|too|overly) ({en_style}|wordy|verbose|chatty|stiff|apologetic)
^ talk|speak|explain|treat ~ (like|as if) i am
annoys|bothers|irritates|bugs me when you
from today (, )?(please )?({en_act}|i|no)
i|we (always|never) (sit|take|choose|pick|stay|work|drive|cook|sleep|write|get the|go for|carry|tip)
i|we do not (use|wear|own|celebrate|answer|take calls|work (on|with)|allow|accept)
take|remove (me|us|my \w+) (off|from) ~ (lists?|newsletters?|mailings?|marketing)
opt (me )?out of
^ when|whenever|if (you|they|the \w+) (deliver|arrive|come|call|write|reply|answer|ship)s? \S+ ~ {en_act}
^ {en_lead} … when you (deliver|arrive|call|write|reply|answer|ship|book|explain|suggest|recommend|quote)
not my (first|native) language
^ {en_lead} ~ (before (you )?({en_acting}|\w+ing any|book|charg|mak)%|unless (i|it))
^ no (\w+ ){1,3}ever
^ no (\w+ )?(explanations|comments|preambles?|apologies|questions asked)(?= ,| please| needed)
^ stop|enough (it )?with (the|all)
whenever|wherever|where possible
^ assume (that )?(i|we|my|our)
i|we {en_adverb}*(try|tend|have|need) to (avoid|stay away from|steer clear of|eat|keep kosher)
i|we (sleep|pray|fast|commute|teach) (during|until|on \w+s|every|at \d+)
i|we (can not|do not|never) (stay|sit|stand|be) (for long|around|near|in the sun)
^ treat me (as|like)
? i|we (want|need|would like) to be (notified|told|asked|warned|contacted|called|addressed|reminded|informed)
my (guide|service|assistance) (dog|animal)
i|we (finish|start|leave|get off|get home from) work (at|around|after)
i am (at|in) (the office|work|school|class) (from |until |between )?\d+%
i am due in {en_month}
"""

_PORTUGUESE_WORDS = r"""
pt_kin = filh[oa]s?|espos[oa]|marido|mulher|mae|pai|pais|bebe|namorad[oa]|companheir[oa]|avo|net[oa]|irmao?
    |cachorro|cao|gat[oa]|familia|sogr[oa]|crianca|menin[oa]
pt_state = {condition}|{diet}|surd[oa]|ceg[oa]|cadeirante|deficien%|gravida|gestante|amamentando|muculman[oa]
    |jude?[ui]a?|adventista|celiac[oa]|canhot[oa]|pcd|abstemi[oa]|cardiac[oa]|de dieta|sensivel a%|lactante
    |aplv|esperando (um )?bebe
    |pressao (alta|baixa)|tensao alta|baixa visao|mobilidade reduzida|marca ?passo|doenca|sindrome|transtorno
    |problemas? (de |no |na |nos )?(coracao|cardiac%|rena%|rins|visao|audi%|coluna|saude|mobilidade|joelho)
    |dificuldades? (de|para|em) (andar|ler|ouvir|enxergar|locomocao|subir)|insuficiencia|cancer|ansiedade|gota
    |restric%|cao guia|perda auditiva|medo de (altura|aviao|voar)|nao binari%
pt_order = (lig|entreg|carreg)ue[sm]?|(mand|envi|us|utiliz|cham|trat|fal|mostr|recomend|mencion|telefon|contat
    |contact|avis|pergunt|confirm|deix|reserv|agend|adicion|copi|cit|cobr|compartilh|partilh|inform|list
    |format|guard|salv|apresent|consider|lembr|alter|pass|tir|arredond|orden|separ|calcul|anex|assin|prioriz
    |compar|revis|test|apag|comec|termin|acrescent)e[sm]?|(respond|escrev|inclu
    |sugir|oferec|fac|dig|ponh|traduz|repit|resum|pec|mantenh|sej|substitu|escolh)a[sm]?|(coloq|expliq|indiq
    |marq|toq|verifiq|notifiq|troq)ue[sm]?|de(?= (os?|as?) )
pt_casual = liga|manda|envia|usa|chama|trata|fala|mostra|avisa|responde|escreve|coloca|deixa|inclui|explica
pt_infinitive = (lig|mand|envi|us|cham|trat|fal|mostr|avis|coloc|deix|copi|telefon|recomend|pergunt|entreg
    |contat|contact|confirm|explic)ar|(respond|escrev|oferec|receb)er|incluir|sugerir|pedir|repetir
pt_open = arredonde|ordene|calcule|anexe|revise|verifique|indique|mencione|resuma|traduza|cite|faca|ofereca|sugira
    |recomende|procure|escolha|informe|pergunte|reserve|adicione|diga|de|ponha|peca|considere|apresente|liste
pt_style = em \w+(es|ano)|(menos|mais) (prolix|formal|clar|sucint|educad)%|no (feminino|masculino)
    |curt[oa]s?|breves?|objetiv[oa]s?|diret[oa]s?|simples|formal|informal|concis[oa]s?|ingles|portugues
    |espanhol|alemao|frances|italiano|topicos|metric[oa]s?|celsius|reais|euros|emojis?|pronomes?|detalhad%
pt_lead = responda|responde|respondam|escreva|escreve|fale|fala|use|usa|utilize|mande|manda|envie|envia|seja
    |mantenha|mostre|mostra|inclua|coloque|ligue|contate|contacte|explique|entregue|deixe|confirme|avise|copie
"""
_PORTUGUESE = r"""
partir de (agora|hoje|ja)
daqui (para (a )?|em |por )(frente|diante)
de ((agora|hoje) em diante|futuro ,)
doravante \w+
sempre que (eu |voce |voces )?(\w+ )?(\w+(ar|er|ir|or)(es|em)?|possivel)
toda|todas|cada (as )?vez(es)? que (eu |voce )?(\w+ )?\w+(ar|er|ir|or)
^ quando|se (eu |voce )?\w+(ar|er|ir) … (sempre|nunca)
^? nao (me |nos |lhe )?{pt_order}(?! (isso|ainda) ,)
^? nao (me |nos )({pt_casual}|{pt_infinitive}){stated}
^ nunca|jamais|sempre|so|somente|apenas (mais )?(me |nos )?({pt_order}|{pt_casual}{stated}|{pt_infinitive}
    |entre em contato)
^ {pt_open} (me |comigo )?(sempre|nunca)
^ {pt_lead} (me |comigo )?(sempre|so|somente|apenas|~ {pt_style})
^ me (chame|chama|trate|trata|chamem) (de|por|pel[oa]|como|no)
^ me ({pt_order}|{pt_casual}) (sempre|so|somente|apenas|~ {pt_style}|por (e ?mail|whatsapp|sms|mensagem))
^ chame|chama|trate|trata (me )(?!quando|amanha)\w+
da para (parar de|evitar)
pode|podem|podes|poderia (me )?(sempre|parar de|deixar de|evitar|voltar a|(chamar|tratar) (me )?(de|por)
    |{pt_infinitive} ~ (sempre|de novo|novamente))
^ chega|basta de \w+
^ pare|parem|para|deixe|deixem de (me |se )?(\w+[aei]r|emojis?|ofertas|promoc%|mensagens)
^ evite|evitem|evita \w+
^ sem|nada (de )?(emojis?|gluten|lactose|alcool|ligac%|telefonemas|carne|acucar|jargao|propaganda|girias)
^ lembre|lembra|lembrem|anote|anota|note|saiba|guarde|memorize (se |te |ai )?(de )?(que|disso|isso|isto|disto
    |,){stated}
tenha|leve|tem em (mente|conta|consideracao)
nao (se |te )?esquec(a|as|e) (de )?que
para (referencia futura|futur[oa]s|(as|os) proxim[oa]s (vezes|pedidos|compras)|constar)
? prefiro|preferimos|preferia|detesto|odeio|dispenso (?!isso ,)\w+
? nao (gosto|gostamos|suporto|curto|aguento|tolero) (?!(disso|mais) ,)\w+
? nao (quero|queremos|desejo) (mais|receber|ver|que|ser|nenhum%|nada|\w+s)
quero|gostaria|preciso|gosto (de )?(que )?~ (sempre|nunca|ser (chamad|tratad)[oa]|respostas)
sou|somos|estou|to|tou|estamos|tenho|temos|sofro|fiquei|virei (?!(uma )?(duvida|pergunta)|procurando)~ {pt_state}
deixei|parei de (ser|comer|beber|tomar|fumar)
ja (posso (comer|beber|tomar)|como)
voltei a (comer|beber|dirigir)
meu|minha|meus|minhas|nosso|nossa {pt_kin} ~ ((e|sao|tem|esta|sofre) ~ {pt_state}|nao (pode|come|bebe|anda)
    |usa cadeira|toma)
meu|minha|meus|minhas (pronomes?|alergias?|preferencia|(orcamento|limite|teto|maximo) ~ (e|de|maximo)|religiao|fuso)
nao (posso |podemos |consigo )?(como|comemos|comer|bebo|beber|consumo|consumir|ingerir|dirijo|conduzo|dirigir|fumo
    |enxergo|ouco|escuto|falo|subir|tomar|gastar|passar de|(pegar|carregar|levantar) peso|viajo|voo|uso
    |pagar mais|atendo)
tomo|tomando|dependo|uso|usamos|utilizo|preciso|ando|faco|sigo ~ ({en_drug}|remedios?|medica(mento|cao)%
    |cadeira de rodas
    |leitor de (tela|ecra)|aparelho auditivo|bengala|muletas|andador|legendas|libras|dieta|jejum|acess(ivel|ib%)
    |adaptad[oa]|letras? (grande|maior)%|\w+(ina|pril|olol|sartana)|hemodialise)
? so|somente|apenas (posso|podemos|consigo|estou|como|atendo|recebo|falo|uso|viajo|pago|bebo|compro|fico|chego) \w+
trabalho (a noite|de (noite|madrugada|manha)|(em|por) turnos|das \d+%|ate as|em casa|aos|no turno|nos? fi(m|ns)
    |remoto)
nao (tenho|temos) (carro|wifi|freezer|geladeira|fogao|tv|carta|cnh|forno|impressora|cartao de credito|whatsapp
    |smartphone|celular|internet|elevador|computador|micro ?ondas)
nao|nunca (estou|fico|posso) ~ (aos|as \w+s|antes das|depois das|de manha|a tarde|nos fins)
^ nao (precisa|precisam|precisas) (mais )?(de )?(me |se )?({pt_infinitive}|ficar)
^ nao|nunca {pt_infinitive}
^ entre|entrem em contac?to ~ (so|somente|apenas|sempre|por)
me (faz|fazem|da|dao|causa) (muito )?(mal|alergia|enxaqueca|dor|azia|enjoo)
passo mal (com|quando|se)
nunca (como|bebo|tomo|atendo|uso|viajo|dirijo)
quero|gostaria|desejo (de )?(ser (avisad|contat|contact|notificad|informad)%|(receber )?(tudo|tod[oa]s) ~ (em|por))
todas|todos (as|os) ~ (devem|precisam|tem (que|de))
deve|devem|tem (que |de )?(\w+ )?(sempre|nunca) \w+
melhor|unica (jeito|forma|maneira|meio) ~ (comigo|me \w+|contat%|contact%)
^ aos|nos|as|de (\w+s|manha|tarde|noite|fins de semana) ~ (nao|nunca|so) (posso|estou|da|consigo|trabalho)
^ como|sendo|por (ser )?{pt_state}
^ respostas|mensagens|textos ~ {pt_style}
nao sou (muito )?(fa|chegad[oa])
medico|medica|nutricionista|cardiologista ~ (proibiu|cortou|cortar|evitar|nao (posso|comer))
preciso|tenho|devo (de |que )?(evitar|cortar|controlar) \w+
tomo ~ (todo dia|todos os dias|diariamente|para (a|o) \w+)
gosto (mais de|de (ser|receber)|quando voce|que me)
meus|todos (amigos )?me chamam
pode|podem (me )?(ligar|mandar|usar) ~ (agora|a vontade)
^ esqueca|esquece|ignore|ignora o que (eu )?(disse|falei|pedi)
por (padrao|defeito|norma) ,? ?({pt_order}|{pt_casual})
me (irrita|incomoda) (quando|que)
enxergo|ouco|escuto|vejo (muito )?(mal|pouco)
sempre|nunca (viajo|sento|peco|pago|escolho|compro|fico|uso|reservo|voo|levo)
costumo (viajar|pedir|pagar|comprar|usar|comer)
nao (usamos|utilizo|aceito|autorizo|permito|me (interessa|agrada)m?)
tire|tira|tirem|remova|removam|exclua ~ d[ae] ~ (lista|newsletter|mailing)
^ {pt_lead}|toque|toquem|ligue|bata … (quando|ao|antes de) (entregar|chegar|responder|escrever|enviar|reservar
    |cobrar)%
nao (me |nos )?{pt_order} (nada|nenhum%|mais)
^ no futuro (, )?(nao |me )*({pt_order}|{pt_casual})
^ evito|evitamos \w+
^ considere|assuma|presuma (sempre )?que
nunca|so (voamos|viajamos|comemos|compramos|usamos|bebemos)
gente (nunca|nao|so) (voa|viaja|come|compra|usa|bebe)
pode|podem (dispensar|pular|cortar) (as|os)
^ quando|se (eu )?(te |lhe )?(pedir|perguntar|mandar|enviar|disser|comprar|reservar|colar) (?!hoje|agora)~ , \w+[ae]
pode|podem|podes|poderia (me )?\w+[aei]r (me )?sempre
agora|ja (ja |voce )?podem? (me )?{pt_infinitive}
^ pule|pula|dispense|corte|poupe (me )?d?(a|as|o|os) (introduc%|formalidades|enrolacao|desculpas|rodeios)
direto ao (ponto|assunto)
# Any verb in the shape of a negative command, less the past tenses and idioms that share it.
^ nunca|jamais (mais )?(me |nos )?(?!{not_a_command} )\w{3,}(e|em|es|en) \w+{stated}
^? nao (me|nos) (?!{not_a_command} )\w{3,}(e|em|es) \w+{stated}
cao guia
saio|chego|volto do trabalho
enjoo (em|no|de|facil)
^ nada (acima|alem|de mais|com|antes|depois) \w+
fico|estou (no|na|em) \w+ (das|ate as) \d+%
"""

_SPANISH_WORDS = r"""
es_kin = hij[oa]s?|espos[oa]|marido|mujer|madre|padre|padres|mama|papa|bebe|novi[oa]|pareja|abuel[oa]|niet[oa]
    |herman[oa]|perr[oa]|gat[oa]|familia|suegr[oa]|nin[oa]s?|peque
es_state = {condition}|{diet}|sord[oa]|cieg[oa]|discapaci%|embarazada|amamantando|dando (el )?pecho|musulman%
    |judi[oa]|zurd[oa]|abstemi[oa]|a dieta|sensible a%|(tension|presion) (alta|baja)|baja vision|invidente
    |esperando (un )?bebe
    |movilidad reducida|marcapasos|enfermedad|sindrome|trastorno|insuficiencia|cancer|ansiedad|gota|perro guia
    |problemas? (de |del |en la )?(corazon|cardiac%|rena%|rinon|vis%|audi%|oido|espalda|salud|movilidad|rodilla)
    |dificultad% (de|para)|perdida (auditiva|de audicion)|miedo a (volar|las alturas)|no binari%|silla de ruedas
es_order = (llam|mand|envi|us|trat|habl|muestr|recomiend|mencion|contact|avis|pregunt|confirm|dej|reserv|agend
    |copi|cit|cobr|inform|guard|contest|tute|molest|program|cambi|borr|d|quit|pas|redonde|orden|separ|calcul
    |adjunt|firm|compar|revis|disculp|recuerd|telefone)e[sn]?|(respond
    |escrib|incluy|sugier|ofrezc|hag|dig|pong|traduzc|repit|pid|anad|compart|sustituy|se|vuelv)a[sn]?
    |(entregu|agregu|expliqu|utilic|indiqu|toqu|notifiqu)e[sn]?|\w{2,}(eis|ais)
es_casual = (redondea|ordena|calcula|adjunta|revisa|indica|menciona|resume|traduce|cita|haz|ofrece|sugiere
    |recomienda|busca|elige|llama|manda|envia|usa|habla|muestra|avisa|responde|contesta|escribe|pon|incluye
    |explica|deja|confirma
    |pregunta|anade|da|di|trata|reserva|copia|utiliza|recuerda|contacta)(me|nos)?
es_infinitive = ((llam|mand|envi|us|trat|habl|mostr|avis|dej|copi|recomend|pregunt|contact|confirm|contest|tute
    |disculp)ar|(respond|ofrec|pon)er|(escrib|inclu|suger|ped|repet|dec|anad)ir)(me|nos|te)?
es_open = redondea|ordena|calcula|adjunta|revisa|indica|menciona|resume|traduce|cita|haz|ofrece|sugiere|recomienda
    |busca|elige|pregunta|reserva|anade|agrega|da|pide|comprueba|verifica|copia|guarda|recuerdame|indicame
es_style = en (\w+(es|ano)|polaco|ruso|chino|arabe|femenino|masculino)|(menos|mas) (formal|clar|escuet|amable)%
    |cort[oa]s?|breves?|direct[oa]s?|sencill[oa]s?|formal|informal|concis[oa]s?|ingles|portugues|espanol
    |castellano|catalan|aleman|frances|italiano|vinetas|metric[oa]s?|celsius|pesos|euros|pronombres?|de (tu|usted|vos)
es_lead = responde|responda|respondeme|respondame|contesta|contestame|conteste|escribe|escribeme|escribame
    |escribanme|habla|hablame|hableme|usa|use|utiliza|manda|mandame|mandenme|envia|enviame|envieme|envienme|se|sea
    |manten|mantenga|muestra|muestrame|incluye|pon|ponme|dame|deme|contactame|contacteme|contactenme|avisame
    |explica|explicame|deja|dejen|confirma|tratame|trateme|llamame|llamenme|preguntame|dime
"""
_SPANISH = r"""
partir de (ahora|hoy)
ahora|aqui|hoy en (adelante|mas)
en (adelante|lo sucesivo|el futuro ,? ?(no |por favor|{es_casual}))
siempre|cada (vez )?que (yo )?(te |me |le |les )?(pida|haga|pregunte|reserve|compre|diga|escriba|sea posible
    |\w+(gue|que|ce)|{es_order})
^ cuando|si (yo )?(te |me )?\w+ … (siempre|nunca) {es_casual}
^ cuando (yo )?(te |me )?(pida|pregunte|reserve|compre|diga|{es_order}) … (siempre|nunca|{es_casual})
^? no (me |nos )?(?!(me )?(digas|de|sea) ){es_order}{stated}
^ nunca|jamas|siempre|solo|solamente (mas )?(me |nos )?(l[oae]s? )?({es_order}|{es_casual}){stated}
^ {es_open} siempre
^ {es_lead} (siempre|solo|solamente|unicamente|~ {es_style}|por (correo|e ?mail|whatsapp|sms|mensaje|escrito))
^ llamame|llameme|llamenme|dime|digame (?!(cuando|manana|al?|en|si|que|por|luego|ahora|hoy|mas|como) )\w+ (,|no|por)
^ tuteame|tuteeme|tutearme \S+
puedes|puede|pueden|podrias|podria|podeis (siempre|dejar de|evitar|volver a {es_infinitive}|tutearme
    |llamarme (?!manana|hoy|ahora|al? |en |por |cuando|luego)\w+|{es_infinitive} ~ (siempre|de nuevo|otra vez))
^ deja|deje|dejen|dejad|para|paren de (\w+[aei]r(me|nos|te|se|lo)?|emojis?|ofertas|correos)
^ evite|eviten|evita \w+
^ sin|nada (de )?(emojis?|gluten|lactosa|alcohol|llamadas|carne|azucar|tecnicismos|publicidad|cerdo)
^ acuerdate|acuerdese de que
^ recuerda|recuerde|recuerden|anota|apunta|anote|recuerdalo (que|esto|eso|,){stated}
ten|tenga|tengan|tenlo|toma|tome (en cuenta|presente|nota)
no (te |se )?olvide[sn]? (de )?que
para (futur[oa]s|que (lo sepas|conste)|(las|los) proxim[oa]s|el futuro ,)
? prefiero|preferimos|preferiria|odio|detesto (?!eso ,)\w+
? no ((me|nos) (gustan?|agradan?|interesan)|soporto|aguanto|tolero) (?!(eso|esto|mas) ,)\w+
? no (quiero|queremos|deseo) (mas|recibir|ver|que|ningun%|nada|\w+s)
quiero|quisiera|necesito|gustaria|gustan (que )?~ (siempre|nunca|me llame[sn]|respuestas)
soy|somos|estoy|estamos|tengo|tenemos|sufro|padezco|hice|volvi|diagnosticaron (?!(una )?(duda|pregunta)|buscando)\
    ~ {es_state}
deje|dejado (de (ser|comer|beber|tomar|fumar)|(el|la|los) (azucar|carne|alcohol|gluten|cafe|lacteos))
vuelto|vuelvo a (comer|beber|conducir)
ya (puedo (comer|beber|tomar)|como)
mi|mis|nuestro|nuestra {es_kin} ~ ((es|son|tiene|tienen|esta|sufre|padece|usa|va) ~ {es_state}|no (puede|come|bebe)
    |toma)
mi|mis (pronombres?|alergias?|preferencia|(presupuesto|limite|tope|maximo) ~ (es|de|son|maximo)|religion|zona horaria)
no (puedo |podemos |debo )?(como|comemos|comer|bebo|beber|consumo|consumir|tomo|tomar|conduzco|conducir|manejo|fumo
    |(oigo|veo|escucho) bien|hablo|viajo|vuelo|uso|subir escal%|caminar|gastar|pasar de|(cargar|levantar
    |coger) peso|pagar mas)
tomo|tomando|dependo|uso|utilizo|necesito|voy|sigo|llevo|hago|camino ~ ({en_drug}|pastillas|medica(mento|cion)%
    |sintrom
    |silla de ruedas|lector de pantalla|audifonos?|baston|muletas|andador|subtitulos|lengua de (signos|senas)
    |dieta|ayuno|adaptad[oa]|ramadan|acces(ible|ibilidad)|letra (mas )?grande)
? solo|solamente|unicamente (puedo|podemos|estoy|como|comemos|atiendo|recibo|hablo|uso|viajo|vuelo|pago|bebo
    |compro) \w+
trabajo (de noche|por las? (noche|manana|tarde)s?|(a|por|en) turnos|de \d+|hasta las|desde casa|los \w+)
no (tengo|tenemos) (coche|wifi|congelador|nevera|microondas|tele|carro|auto|carn[e]t?|horno|impresora
    |tarjeta de credito|whatsapp|smartphone|movil|celular|internet|ascensor|ordenador)
no|nunca (estoy|puedo) ~ (los (lunes|martes|miercoles|jueves|viernes|sabados|domingos|fines)|antes de las
    |despues de las|por las \w+)
me (sientan? (muy )?(mal|fatal)|dan? alergia)
^ no (hace falta|es necesario|necesitas|tienes|tiene) que ~ (cada|siempre|mas|todo el|tanto)
^ no|nunca {es_infinitive}
nunca (como|bebo|tomo|contesto|uso|viajo|conduzco)
me (hacen? (dano|mal)|caen? mal|(dan?|provocan?|causan?) (migrana|dolor|acidez|urticaria)%)
quiero|quisiera|necesito|gustaria (que (me|nos) (avis|contact|escrib|habl|trat|respond)%|(recibir )?(todo
    |tod[oa]s) ~ (en|por))
todas|todos (las|los) ~ (deben|tienen que|han de)
debe|deben|debes|tienen|tienes (que )?(\w+ )?(siempre|nunca) \w+
mejor|unica (forma|manera|modo) de (contactar|localizar|ubicar|comunicar|hablar)%
^ los|por|entre (la |las )?(\w+s|manana|tarde|noche|semana|fines de semana) ~ (no|nunca|solo) (puedo|estoy
    |me va|trabajo)
^ como|siendo|al|por (ser )?{es_state}
^ respuestas|mensajes|textos ~ {es_style}
no soy (muy )?(fan|de \w+r|amante)
medico|medica|doctor|doctora|nutricionista|cardiologo ~ (prohib%|quit%|evit%|no (puedo|coma|tome))
debo|tengo|necesito (que )?(evitar|controlar|prohibid[oa]s?) \w+
tomo ~ (cada dia|todos los dias|a diario|para (la|el) \w+)
me (gustan? mas|gusta que|viene mejor|va mejor)
todos|amigos me (llaman|dicen)
^ olvida|olvide|ignora lo que (te |le )?(dije|pedi)
por defecto ,? ?({es_order}|{es_casual})
me (molesta|irrita|fastidia) (que|cuando)
veo|oigo|escucho (muy )?(mal|poco)
desde (hoy|ahora|ya) (, )?(no|quiero|solo|{es_casual}|{es_order})
siempre|nunca (viajo|me siento en|pido|pago|elijo|compro|uso|reservo|vuelo|llevo)
suelo (viajar|pedir|pagar|comprar|usar|comer)
no (usamos|utilizo|acepto|autorizo|permito|me (va|van|convencen?) (el|la|los|las))
sacame|saquenme|borrame|borrenme|quitame|quitenme|eliminame de ~ (lista|boletin|newsletter)
darme|dame|denme de baja
^ {es_lead}|toca|toquen|llamen … (cuando|al|antes de) (entreg|lleg|respond|escrib|envi|reserv|cobr)%
me he (hecho|vuelto) {es_state}
^ basta|dejate|dejese|dejense (ya )?de \w+
^ evito|evitamos \w+
^ asume|supon|asuma (siempre )?que
^ que (sepas|sepa|conste) que
dirijase|dirigete|refierete|refierase a mi
nunca|solo (volamos|viajamos|comemos|compramos|usamos|bebemos)
puedes|puede|pueden (saltarte|ahorrarte|omitir) (las|los)
^ cuando|si (yo )?(te |le |les )?(pida|pido|pregunte|pregunto|mande|envie|diga|compre|reserve|pegue) ~ , \w+
puedes|puede|pueden|podrias|podria \w+[aei]r(me|nos|lo)? siempre
ahora|ya (si |ya )?(me )?(puedes|puede|pueden) {es_infinitive}
^ saltate|ahorrate|omite (la|las|el|los) \w+
ve|vaya|directo|ir al grano
^? no (me|nos) (?!{not_a_command} )\w{3,}(es|eis) \w+{stated}
^ tratame|trateme como
perro guia
salgo|llego|vuelvo (de trabajar|del trabajo)
me mareo (en|con)
^ nada (por encima|de mas de|con|antes|despues) \w+
estoy en ~ (de \d+ a|hasta las) \d+%
"""

_GERMAN_WORDS = r"""
de_kin = sohn|tochter|kind|kinder|frau|mann|partner%|mutter|vater|eltern|baby|freund%|oma|opa|enkel%|hund|katze
    |familie|bruder|schwester|kleine%
de_state = {condition}|{diet}|gehorlos|taub|blind|schwerhorig|%behinder%|schwanger|farbenblind|muslim%|moslem
    |jud(e|in|isch)|linkshander%|%rollstuhl%|rollator|bluthochdruck|%schrittmacher|%krank(ung|heit)|herzkrank
    |%syndrom|%storung(?<!eine storung)|%schwache|(herz|nieren|rucken|knie|hor|seh)(problem|fehler|leiden)%
    |rheuma|gicht|krebs
    |(flug|hohen|platz)angst|horgerat%|blindenhund|assistenzhund|neurodermitis|heuschnupfen|pflegegrad|%diat
    |(gluten|laktose|zucker)frei|nicht ?binar|trockener|hohen blutdruck
de_order = antworte|antwortet|antwort|schreib|schreibe|schreibt|sprich|rede|ruf|rufe|ruft|schick|schicke|schickt
    |sende|sendet|nutze|benutze|benutz|verwende|gib|zeig|zeige|nenn|nenne|erklar|erklare|frag|frage|kontaktiere
    |kontaktiert|liefere|liefert|buche|buch|empfiehl|schlag|schlage|erwahne|setz|setze|mach|mache|fuge|halte|halt
    |erinnere|informiere|leg|lege|stell|stelle|sag|formatiere|rechne|biete|lass|nimm|fass|fasse|sei|speichere
    |entschuldige|wiederhole|plane|hang|hange|stor|store|behandle|kommentiere|runde|prufe|pruf|bestatige|warne|ubersetze
    |sortiere|zitiere|andere|losche|such
de_verb = antworten|schreiben|sprechen|reden|rufen|anrufen|schicken|senden|nutzen|benutzen|verwenden|geben|zeigen
    |nennen|erklaren|fragen|kontaktieren|liefern|buchen|empfehlen|vorschlagen|schlagen|erwahnen|setzen|halten
    |erinnern|informieren|legen|stellen|klingeln|angeben|anbieten|bieten|abgeben|ansprechen|zusenden|fassen
de_times = montags|dienstags|mittwochs|donnerstags|freitags|samstags|sonntags|morgens|vormittags|mittags|nachmittags
    |abends|nachts|tagsuber|werktags|wochenends
de_always = immer(?! noch| wieder)|nicht (dauernd|standig)|nichts|stets|nie|niemals|nur|ausschliesslich
    |grundsatzlich|generell|keine?[nm]?
    |nicht mehr|standardmassig|jedes mal
de_style = (direkt|ehrlich)(?= mit| zu mir)|kurz%(?! bescheid)|auf \w+isch|knapp|einfache[rn]|formlich|formell
    |locker|sachlich|englisch
    |deutsch|spanisch|franzosisch
    |portugiesisch|italienisch|turkisch|stichpunkt%|metrisch%|celsius|euro|per (e ?mail|mail|sms|whatsapp|post|du)
    |pronomen|leichte[r]? sprache|schriftlich
"""
_GERMAN = r"""
ab (jetzt|sofort|heute|nun)
von (nun|jetzt|heute) an
kunftig|zukunftig|fortan \S+
in zukunft
fur (die zukunft|(alle )?(zu)?kunftige%|s? ?nachste mal)
immer|mal ,? ?wenn (ich|du|sie|ihr) … (bestell%|frag%|buch%|schreib%|schick%|antwort%|bitte|liefer%|\w+st ,
    |{de_order})
^ wenn (ich|du|sie|ihr) … , ({de_order}|{de_verb}|bitte|dann) ~ (immer|nie|stets)
^? {de_order} (?!ich |du |wir |ihr |dir keine |\w+ auf ,)~ ({de_always}|{de_style}|nicht(?! so| auf)){stated}
^? {de_verb} sie ~ ({de_always}|{de_style}|nicht){stated}
^? immer|nie|niemals|nur|nicht|keine|kein|keinen (?!noch|wieder)~ (\w+ )?{de_verb}(?= ,| bitte)
bitte (?!(\w+ )?noch )(immer|stets|nie|niemals|nur (noch|per|auf|\w+s)|keine?n?|nicht (mehr|vor|nach)|auf \w+sch)
^ keine (\w+ )?(anrufe|emojis?|werbung|newsletter|e ?mails|sms|angebote|nusse)(?= ,| mehr| bitte| nach| vor)
kannst|konnen|konnt|konntest|konnten|wurdest (du|sie|ihr) ~ (bitte ~ )?(immer(?! noch)|stets|aufhoren|nur noch)
kannst|konnen|konnt|darfst|durfen|durft (mich|mir) (\w+ )?(wieder|\w+ nennen)
duzen|siezen|duze|duz|sieze|geduzt|gesiezt \S+
^ nenn|nenne|nennt|nennen|sprich|sprechen (sie )?mich \w+
^ hor|hore|hort|horen (sie )?(bitte |endlich )*auf
^ vermeide|vermeiden|verzichte|verzichten \w+
merk|merke|merken|notier|notiere|notieren (dir|sie|euch)
^ denk|denke|denken|denkt (sie )?(bitte )?(daran|dran) ,? ?(dass|ich|mein%|wir)
^ beachte|beachten|bedenke|berucksichtige|berucksichtigen (sie )?(bitte )?(, )?(dass|ich|mein%)
^ vergiss|vergessen (sie )?(bitte )?nicht ,? ?(dass|ich|mein%)
zur (info|kenntnis) ,? ?(ich|mein%|wir)
? bevorzuge|bevorzugen|hasse|verabscheue \S+
? ich|wir|mir (\w+ ){0,5}?(lieber|(am )?liebsten)
? mag|mogen (ich )?(\w+ ){0,3}?(keine?n?|nicht)
? mochte|will|wunsche|mochten|wollen (ich )?~ (keine?n?|nie|immer|nicht mehr|nicht ,? ?dass|\w+ (genannt|angesprochen)
    |nicht ~ werden)
kann|darf (ich )?~ nicht (leiden|ausstehen|essen|trinken|horen|laufen|lesen|gehen|(\w+ )?heben|telefonieren|gut \w+)
bin|sind|habe|haben|leide|sitze|lebe|leben|ernahre|reagiere (?!sie |die |das |den |(eine )?frage)~ (\w+ )?{de_state}
ich ~ {de_state} (bin|habe|sitze)
ich stille
vertrage|vertragen|vertrag|vertragt ~ (keine?n?|nicht|nichts|wieder|schlecht)
esse|essen|trinke|trinken|rauche|fahre|fliege|fliegen|reise|reisen|zahle|spreche (ich \
    |wir )?(\w+ ){0,2}?(keine?n?|nichts?|nur|nie|wieder|(?<! e ){diet}|koscher)
darf|kann|durfen (ich )?~ (keine?n?|nichts) ~ (essen|trinken|steigen|nehmen|heben|annehmen|lesen)
nehme|brauche|benotige|nutze|benutze|trage ~ ({en_drug}|%medikament%|%tabletten|blutverdunner|marcumar|rollstuhl%
    |screen ?reader|rollator|horgerat%|untertitel|barrierefrei%|gro(ss)e schrift|gebardensprach%|krucken|stufenlos%)
sehe|hore (sehr |nur )?(schlecht|nicht gut)
mein|meine|unser|unsere (\w+ )?{de_kin} ((ist|sind|lebt|isst|hat|haben|leidet|sitzt|braucht) ~ {de_state}|(isst|darf
    |trinkt) ~ kein%)
mein|meine (pronomen|%allergie%|(\w+ )?%(budget|limit|obergrenze|maximum) ~ (ist|liegt|betragt|sind)|zeitzone)
? kann|konnen|bin|sind (?!sie )(ich )?(\w+ ){0,2}?(nur|erst|nie) (ab|nach|vor|bis|am|an|per|zwischen|mit|\w+s)
bin|kann (ich )?~ (\w+tags|vormittags|morgens|abends|tagsuber|am wochenende|(vor|nach) \d+) ~ (nicht|nie)
arbeite (ich )?~ (nachts|%schicht%|homeoffice|am wochenende|(von|bis) \d+)
habe|haben|besitze (ich |wir )?(kein|keinen|keine) (auto|wlan|%schrank|mikrowelle|herd|internet|handy|computer
    |fuhrerschein|%ofen|drucker|smartphone|kreditkarte|aufzug|whatsapp)
nicht mehr als \d+ ~ ausgeben
mag|mochte|will|hatte (ich )?(gerne? )?~ (antworten|nachrichten|rechnungen|alles|alle \w+) (,|auf|in|per|als|kurz)
brauchst|brauchen|musst|mussen (dich|sich|sie|mich|mir) ~ nicht (standig|immer|jedes mal|mehr|dauernd)
bekomme|kriege|krieg (ich )?~ (%schmerzen|%weh|ausschlag|migrane|atemnot|durchfall|sodbrennen)
^ sag|sagen|sagt ~ zu mir
mochte|will ~ (benachrichtigt|kontaktiert|informiert|angerufen|angeschrieben) werden
soll|sollen|muss|mussen|durfen|darf|sollten|sollst (?!ich )~ (immer(?! noch| wieder)|stets|nie|niemals
    |grundsatzlich){stated}
^ alle|jede|jeder ~ (sollen|soll|mussen|muss|bitte)
erreichen|erreichst|erreicht ~ mich ~ (per|uber|nur|am besten|ab|unter|\w+s)
bin|sind ~ (\w+ ){0,3}erreichbar{stated}
^ {de_times} (\w+ )?(kann|bin|habe|arbeite|geht|passt) ~ (nie|nicht|nur|keine|immer)
^ als (\w+ )?{de_state}
^ kurze|kurzere|knappe|einfache|weniger (antworten|nachrichten|sprache|satze|emojis|text)
bin kein (grosser )?(fan|freund) von
muss|soll|sollte|verzichte (ich )?~ (\w+ )?(verzichten|meiden|vermeiden)
verzichte|meide (ich )?\w+
arzt|arztin|hausarzt ~ (\w+ ){0,3}(verboten|abgeraten|verzichten|meiden)
bin ~ (\w+ ){0,2}angewiesen
alle|freunde nennen mich
^ vergiss|vergessen|ignoriere (sie )?,? ?was ich
erwarte|erwarten ein (baby|kind)
nervt|stort (mich )?(es )?, wenn (du|sie|ihr)
sitze|fliege|zahle|bezahle|nehme|buche|bestelle|reise|kaufe (ich )?(immer(?! noch)|nie|grundsatzlich|nur
    |normalerweise|meistens)
verwende|verwenden|benutze|benutzen|nutze|nutzen|trage|akzeptiere (ich |wir )?(keine?n?|nur|ausschliesslich)
mich ~ (verteiler|newsletter|mailingliste)
^ wenn (du|sie|ihr) ~ (liefer|antwort|schreib|anruf|buch|erklar|empfiehl)% , ~ ({de_order}|{de_verb}|bitte)
nicht meine muttersprache
mochte|will|wunsche (ich )?(mir )?, dass (du|sie|ihr) ~ (immer|nie|nur|kein%|nicht|stets)
^ schluss|genug mit
^ lass|lasst|lassen ~ weg
^ geh|gehe|gehen (sie )?(bitte |immer )*davon aus
^ wenn (es geht|moglich) (, )?(bitte )?(immer|nie|kein%)
darf|durfen ~ nicht (ubersteigen|uberschreiten|mehr als)
habe|haben (ich )?nur ~ zeit
^ wenn ich ~ (\w+ )?(frage|bestelle|buche|schreibe|schicke|sage|bitte|einfuge) , (dann )?({de_order}|{de_verb}|bitte)
^ spar|spare|sparen (dir|sie sich) (die|das|den)
darfst|durfen|durft (sie )?(mich|mir) (jetzt|ruhig|gerne?)
bitte (meiden|vermeiden|weglassen)
gehe (ich )?~ (nie|nicht) (ran|ans telefon)
^ behandle|behandeln (sie )?mich (als|wie)
niemals|nie (\w+ ){0,2}?(?!%ge)(ver|er|be)\w+(ern|eln|ieren|tzen)(?= ,)
^ nichts (uber|mit|vor|nach) \w+
bin (ich )?(von \d+ )?bis \d+ ~ (buro|arbeit|unterwegs)
mache|halte ~ %(diat|fasten)
"""

_FRENCH_AND_ITALIAN = r"""
desormais|dorenavant \S+
partir de maintenant
a lavenir
je (ne )?(prefere|deteste|naime pas|(mange|bois|supporte|veux) (pas|plus|jamais) d%|peux pas manger)
suis|jai|sommes|sono|ho|soffro ~ ({condition}|{diet}|enceinte|sourde?|aveugle|incinta|sord[oa]|ciec[oa]|disabile)
mon|ma|mio|mia (fils|fille|mari|femme|figli[oa]|marito|moglie) (est|a|e|ha) ~ ({condition}|{diet})
^ ne (me |m)?(appel|envo|telephon|contact|utilis|ecri|tuto)% (jamais|plus|pas)
^ appelle|appelez|tutoie|tutoyez|vouvoyez moi (?!demain|au|a )\S+
^ reponds|repondez|ecris|utilise|utilisez|parle|parlez (moi )?(toujours|uniquement|en \w+)
^ arrete|arretez|smetti|smettila|smettete (de|di|d\w+)
^ retiens|retenez|souviens|notez|ricorda|ricordati (toi )?(que|che)
dora (in poi|in avanti)
da (ora|adesso|oggi) in (poi|avanti)
? preferisco|preferirei \w+
non (mangio|bevo|sopporto|posso mangiare|mi (piace|piacciono)|(mi )?(chiamar|mandar|inviar|usar|scriver|telefonar)%)
^ rispondi|rispondimi|scrivi|scrivimi|usa|parlami (sempre|solo|in \w+)
^ chiamami|dammi (del (tu|lei)|(?!domani|dopo)\w+ ,)
"""

# Word order varies too much for rules alone, so a short sentence also counts when kinds of words meet in it.
# A kind has a line for each of English, Portuguese, Spanish and German. With ^, the word must open a clause.
KINDS = r"""
self = i|my|me|we|our|us|mine
    |eu|meus?|minhas?|mim|comigo|noss[oa]s?|sou|gosto|gente|cortei|tenho|estou|posso|consigo|preciso|casa
    |\w{2,}[ae]mos
    |yo|mis?|conmigo|nuestr[oa]s?|soy|tengo|estoy|puedo|necesito
    |ich|mich|mir|mein%|wir|uns%|bin|habe
asking = \?|what|where|which|how|why|qual|onde|cual|donde|welche%|wo|warum
passing = was|were|had|did|got|ordered|bought|made|tried|ate|found|came|arrived|received|went|yesterday|last|today
    |tonight|tomorrow|yet|this|these|that|crash%|fail%|late|left|about|convert|looking|question|missing|wrong
    |love|loved|thanks|will|been|used|trying
    |foi|era|veio|vieram|chegou|chegaram|pedi|comprei|recebi|fiz|ontem|hoje|amanha|ainda|[dn]?es[st][ea]
    |procurando|duvida
    |atras%|falh[ao]%|sobre
    |fue|vino|llego|llegaron|recibi|ayer|hoy|todavia|buscando|pregunta|duda|falta%|pedido|falla%|llegan?|funciona%
    |war|bestellt|gekauft|bekommen|geliefert|kam|gestern|heute|noch|diese%|suche|fehl%|bestellung
    |sturzt|spat|funktioniert
no = no|not|never|nothing|nobody|without|avoid%|off|zero|quit|stopped|cut
    |nao|nunca|nada|ninguem|nem|sem|evit%|cortei|larguei|parei|proibid%
    |nadie|ni|sin|deje|prohibid%|jamas
    |nicht|nichts|nie|niemals|kein%|ohne|weg|tabu|verzicht%|niemand
without = without|sem|sin|ohne
everything = everything|tudo|todo|alles
avoiding = avoid|evitar|vermeiden|meiden
plainer = shorter|simpler|slower|briefly|concisely|curt[oa]s?|cort[oa]s?|breves?|kurzer|einfacher|langsamer|knapper
saying = answer|reply|write|speak|talk|responder|escrever|falar|contestar|escribir|hablar|antworten|schreiben|sprechen
^say = write|answer|explain|format|escreva|escreve|responda|explique|escribe|responde|explica|schreibe?|erklare?
interest = interested|interesse|interesan?|interes|interessiert
phoning = telefone|telefono|telefonieren|telephone
able = can|consigo|posso|puedo|kann
^ask = ask|check|confirm|warn|pergunte|confirme|consulte|avise|pregunta%|consulta%|confirma|avisa%|frage?|fragen|warne?
wish = would|seriam?|serian?|estarian?|waren|ware
budget = budget|orcamento|presupuesto
amount = \d+
only = only|somente|apenas|solo|solamente|unicamente|nur|ausschliesslich|erst
always = always|sempre|siempre|immer|stets|grundsatzlich|generell|standardmassig|permanently
every = all|every|each|everything|tod[oa]s|tudo|cada|qualquer|todo|cualquier|alle[nrs]?|jede[mnrs]?|samtliche%
before = before|antes|bevor|vorher
please = please|favor|porfa|bitte
must = should|must|deve|devem|deves|debe|debes|deben|soll|sollst|sollen|solltest|musst
^try = try|tente|tenta|procure|intenta|intente|procura|trata|versuch|versuche|versuchen
^can_you = can|could|would|pode|poderia|da|puedes|podrias|podria|kannst|konntest|konnten
^order = {en_act}|keep|hold|make|skip|stick|remove|avoid
    |{pt_order}|{pt_casual}
    |{es_lead}|{es_casual}|quita|explicamelo|hazlo|haz
    |{de_order}
act = ask|check|confirm|warn|notify|call|text|contact|cc
    |{pt_infinitive}
    |{es_infinitive}
    |{de_verb}|weglassen|meiden|vermeiden|bescheid|nachfragen|abstellen
health = {condition}|wheelchair|pregnant|pregnancy|deaf|disabled|disability|pacemaker|epipen|walker|crutches
    |(sea|car)sick
    |cadeirante|gravida|gravidez|gestante|surd[oa]|deficiencia|marcapasso|andador|bengala|muletas
    |embarazada|embarazo|sord[oa]|discapacidad|marcapasos
    |%rollstuhl%|schwanger%|gehorlos|schwerhorig|%behinder(t|ung)|%schrittmacher|rollator|krucken|(see|reise)krank
allergy = %all?erg(y|ies|ias?|ien?|ic|ic[oa]s?|isch|iker%)|%intoleran(ce|cia|z)|%unvertraglichkeit%
creed = halal|kosc?her|ramadan|ramada|shabbat|sabbath|schabbat|sabbat
access = accessible|stairs|adaptad[oa]|acessivel|escadas?|degraus|escalones|accesible|escaleras?|barrierefrei%
    |treppen?|stufen
food = meat|pork|beef|fish|seafood|shellfish|dairy|gluten|wheat|(pea)?nuts?|eggs?|sugar|alcohol|caffeine|lactose
    |milk|sesame|salt|carbs|spicy|onions?|garlic|mushrooms?|coriander|cilantro|cheese|coffee|penicillin
    |carnes?|porco|peixe|camarao|mariscos?|leite|laticinios|amendoim|ovos?|acucar|alcool|cafeina|sal|cebola|alho|trigo
    |castanhas?|nozes|gergelim|queijo|penicilina|pimenta|queso|sesamo|sesam|kase|pilzen?
    |cerdo|pescado|leche|lacteos|lactosa|cacahuetes?|mani|nueces|huevos?|azucar|cebolla|ajo|picante|soja|cafe
    |%fleisch|schwein|fisch|meeresfruchte|milch%|laktose|weizen|%nussen?|eier|zucker|alkohol|koffein|salz%|zwiebeln?
    |knoblauch|scharfes|kaffee
output = answers|replies|responses|messages|emails|invoices|receipts|dates|prices|amounts|measurements|units|examples
    |recipes|deliveries|parcels|packages|orders|bookings|meetings|appointments|reminders|calls|substitutions
    |explanations|comments|summaries|temperatures|distances|links|sources
    |respostas|mensagens|faturas|recibos|datas|precos|valores|medidas|exemplos|receitas|entregas|encomendas
    |pedidos|reservas
    |reunioes|ligacoes|chamadas|explicacoes|comentarios|horarios|temperaturas|distancias
    |respuestas|mensajes|correos|facturas|fechas|precios|ejemplos|recetas|paquetes|envios|reuniones|citas|llamadas
    |explicaciones
    |antworten|nachrichten|mails|rechnungen|belege|preise|%angaben|beispielen?|rezepten?|lieferungen|paketen?
    |bestellungen
    |buchungen|terminen?|anrufe|erklarungen|kommentare|uhrzeiten|temperaturen
style = emojis?|emoticons?|jargon|slang|markdown|bullets?|metric|imperial|celsius|fahrenheit|concise
    |british|disclaimers?|abbreviations|acronyms|swearing|exclamation|slowly
    |girias?|jargao|topicos|abreviac%|metrico|siglas|palavroes|devagar|formalidades
    |jerga|tecnicismos|vinetas|abreviaturas|sencill[oa]|emoticonos|despacio
    |fachbegriffe%|fachjargon|stichpunkte%|abkurzungen|formlich|anglizismen|fremdworter%|smileys?|gendern
    |langsam|formlichkeiten|floskeln
length = words|sentences|lines|palavras|frases|linhas|palabras|lineas|worter%|worte%|satze%|zeilen
cap = max|maximum|under|limit|cap|budget|ate|maximo|teto|orcamento|menos|tope|presupuesto|maximal|hochstens|unter
money = [$]|euros?|dollars?|pounds|bucks|reais|dolares|pesos|franken
per = per|por|pro|monthly|weekly|mensal|mensual|monatlich|month|week|mes|semana|monat|woche|night|noite|noche|nacht
times = mornings|afternoons|evenings|nights|weekends|weekdays|(mon|tues|wednes|thurs|fri|satur|sun)days|during|daytime
    |segundas|tercas|quartas|quintas|sextas|sabados|domingos|manhas|fins|durante|expediente
    |lunes|martes|miercoles|jueves|viernes|mananas|tardes|noches|fines
    |{de_times}|wochenenden|wahrend
presence = available|reach%|home|answer|talk|free|work|busy|phone
    |disponivel|atend%|posso|estou|trabalho
    |disponible|viene|va|atiendo|puedo|estoy|trabajo|localiz%
    |erreichbar|passt|verfugbar|zuhause|hause|zeit|kann|arbeite|telefonieren
channel = e?mails?|texts?|texting|sms|whatsapp|calls|phone|newsletters?|notifications|marketing|offers|promotions
    |ligac(ao|oes)|telefone%|mensagem|notificacoes|promocoes|ofertas|propaganda|spam
    |correos?|telefono|llamadas|notificaciones|promociones|publicidad|boletin(es)?
    |anrufe|telefon%|werbung|benachrichtigungen|angebote
hours = after|before|until|depois|apos|antes|despues|nach|vor|ab
fine = geht|fine|ok|okay|allowed|welcome|pode|podem|liberad%|puede[sn]?|vale|bien|erlaubt|ordnung|darf%|durfen|gerne?
anew = again|anymore|now|jetzt|doch|novo|novamente|agora|nuevo|vez|ya|wieder
liking = like|prefer|gosto|curto|gustan?|mag|liebe|gefallen
wanting = want|like|need|require|quero|preciso|quiero|necesito|will|mochte|hatte|brauche|benotige
manner = as|in|with|using|format|em|com|como|formato|en|con|als|auf|mit
within = on|in|for|to|with|from|no|na|an|em|para|de|en|a|bei|fur|zu
mine = my|meus|minhas|mis|meine%
^fetch = show|list|tell|find|check|send|give|mostr[ae]|liste|mand[ae]%|envi[ae]%|muestra%|dime|dame|zeige?
    |schicke?|gib
kin = {en_kin}
    |{pt_kin}
    |{es_kin}
    |{de_kin}
hard = bad|poor|poorly|weak|injured|broken|hard|difficult|trouble|barely|hardly|struggle|chronic|pain|hurts?|surgery
    |mal|ruim|dificil|dificuldade|dor|dores|operad[oa]|problemas?|lesao
    |cuestan?|dificultad|dolor|duele|lesion|apenas
    |schlecht%|kaputt%|schwer|schwierig|kaum|%schmerzen|probleme?
faculty = knees?|hips?|spine|eyes|eyesight|hearing|walk|walking|read|reading|hear|typing|english
    |joelhos?|quadril|coluna|vista|visao|audicao|andar|ler|ouvir
    |rodillas?|cadera|espalda|oido|caminar|leer|oir|ingles
    |knie%|hufte|rucken|augen|laufen|lesen|horen|englisch|deutsch
brief = kurzere|short|shorter|brief|concise|detailed|simple|direct|honest|writing
    |curt[oa]s?|resumid[oa]s?|objetiv[oa]s?|detalhad[oa]s?|simples|diret[oa]|escrito
    |cort[oa]s?|breves?|detallad[oa]s?|direct[oa]|grano
    |kurze?|knapp|ausfuhrlich%|direkt|ehrlich|schriftlich
never = never|ever|nunca|jamais|jamas|nie|niemals|tabu
symptom = rash|hives|sick|anxious|nause%|cramps|bloat%|headaches?|dizzy|swells?
    |enjo[ao]%|coceira|urticaria|azia|tontura|ansios[oa]|ansiedade
    |sarpullido|ronchas|marea%|mareos?|picor|ansiedad
    |ausschlag|ubel%|atemnot|schwindel%|bauchweh|angst
cause = gives?|gets?|makes?|causes?|da|dao|dan|causa|provoca|fico|reagiere|bekomme|wird|macht|deixam?
instead = not|instead|rather|nao|vez|no|lugar|statt|anstatt|nicht
^use = use|usa|utiliza|utilize|nimm|nutze|benutze|verwende|verwenden
unit = kilomet%|quilomet%|km|miles|milhas|millas|meilen|gram%|kilos?|cups|inches|euros?|dollars|dolares|reais|tabs
others = you|your|they|their|she|his|her|people|friend|voces?|tem|tienen?|hay|ustedes|sie|ihr|gibt
"""
# The kinds that must meet, and after a minus those that must be absent.
MEETINGS = r"""
allergy self - others fetch
allergy - asking others passing
allergy self no - asking
health self - asking passing others
creed self - asking passing
access self no - asking passing
access self presence - asking passing
food no self - asking passing others
food no please - asking passing
output always manner - asking passing others
output always order - asking passing
output always please - passing
output every order within - asking passing fetch
channel every order within - asking passing fetch
output every please within - asking passing fetch
output every act - asking passing
output no please - asking passing
output no act - asking passing
output only please - asking passing
always please order - passing
always please manner - asking passing
always act - asking passing others
must act before - asking passing
order every self before - asking passing
style order - asking passing
style no - asking passing
style no can_you - passing
style please - passing
style self only - asking passing
length cap - asking passing
length try - asking passing
cap money per - asking passing
times no presence - asking passing others
times only presence - asking passing others
output order manner - asking passing mine
output without - asking passing others
channel without - asking passing others
channel no please - asking passing
output please act - asking passing mine
channel no hours - asking passing
channel only - asking passing others
channel fine anew - asking passing no
food fine anew - asking passing
food never - asking passing others
food no kin - asking passing
health kin self - asking passing
hard faculty self - asking passing others
brief liking self - asking passing others
brief wanting every - asking passing
brief wanting output - asking passing
money per no self - asking passing
symptom cause self food - asking passing others
symptom cause self channel - asking passing others
use unit instead - asking passing
use unit please - asking passing
wanting every output within - asking passing mine
food never wanting - asking passing
say everything - asking passing self
wanting avoiding - asking passing
can_you saying plainer - passing
output only manner - asking passing others
interest no self - asking passing others
phoning able no - asking passing
ask before - asking passing
budget amount self - asking passing others
channel no wanting - asking passing
brief output wish - asking passing
times no output - asking passing
"""

WORDS = (_SHARED_WORDS, _ENGLISH_WORDS, _PORTUGUESE_WORDS, _SPANISH_WORDS, _GERMAN_WORDS)
RULES = (_ENGLISH, _PORTUGUESE, _SPANISH, _GERMAN, _FRENCH_AND_ITALIAN)
