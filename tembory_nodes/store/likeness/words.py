"""The word lists of likeness. All are spelled as `fold` leaves them: lower case, no accents."""

from functools import cache

from tembory_nodes.store.terms import fold

_LANGUAGES = ("en", "pt", "de", "es", "fr", "it", "nl", "ru")


@cache
def month_numbers() -> dict[str, int]:
    from babel.dates import get_month_names  # Slow to import, and only this policy needs it.

    return {"sept": 9} | {
        fold(name).rstrip("."): number
        for language in _LANGUAGES
        for width in ("wide", "abbreviated")
        for number, name in get_month_names(width, locale=language).items()
    }


def calendar_choices() -> list[list[list[str]]]:
    """The weekdays and the months, in the shape of `CHOICES`."""
    from babel.dates import get_day_names, get_month_names

    calendars = [
        [names("wide", locale=each) for each in _LANGUAGES] for names in (get_day_names, get_month_names)
    ]
    return [
        [[fold(names[number]).removesuffix("-feira") for names in calendar] for number in calendar[0]]
        for calendar in calendars
    ]


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def _alternatives(line: str) -> list[list[str]]:
    return [words.split() for words in line.split(",")]


# The words for one are left out, as they are articles too. So are those with an English meaning, like "once".
_NUMBERS = """two dois duas zwei deux, three tres drei trois, four quatro vier cuatro quatre, five cinco funf cinq,
six seis sechs, seven sete sieben siete, eight oito acht ocho huit, nine nove neun nueve, ten dez zehn diez dix,
eleven onze, twelve zwolf, thirteen, fourteen, fifteen quinze, sixteen, seventeen, eighteen, nineteen, twenty vinte"""
NUMBERS: dict[object, int] = {
    word: number for number, words in enumerate(_alternatives(_NUMBERS), start=2) for word in words
} | {"thirty": 30, "forty": 40, "fifty": 50, "sixty": 60, "ninety": 90}
MULTIPLIERS: dict[object, int] = {
    word: 10**power
    for power, words in {
        2: "hundred hundert",
        3: "thousand tausend mil",
        6: "million millionen milhao milhoes",
        9: "billion",
    }.items()
    for word in words.split()
}
# These words may match a number in the other call, but need no match themselves.
_IMPLIED = """one a an once single first um uma un una ein eine, twice double both second couple dos, third,
fourth, fifth, sixth, seventh"""
IMPLIED_NUMBERS = {
    word: number for number, words in enumerate(_alternatives(_IMPLIED), start=1) for word in words
}
# These units may directly follow their number. Any other letters make it a code, such as seat 12A.
UNITS = "kg|mg|lbs?|km|cm|mm|ml|gb|mb|mins?|hrs?|eur|usd|gbp|x"

# In each group, one alternative rules the others out. The words of one alternative say the same.
_UNIT_CHOICES = """
€ eur euro, $ usd dollar, £ gbp, ¥ jpy yen, brl reais, chf, ₹ inr rupee, cad, aud, mxn peso, % percent, cent;
mg milligram, g gram, kg kilo kilogram, lb pound, oz ounce, mm, cm, km kilometer kilometre, mile, ml, liter litre;
mb, gb, tb; min minute minuto, hr hour hora stunde, day dia tag, week semana woche, month mes monat, year ano jahr
"""
_OTHER_CHOICES = """
today tonight hoje heute hoy, tomorrow amanha morgen manana demain, yesterday ontem gestern ayer;
morning manha vormittag, noon midday mittag, afternoon tarde nachmittag, evening night noite noche abend, midnight;
first primeiro primero erste, second segundo zweite, third terceiro dritte, last final;
confirm confirmation approve approval accept bestatigt bestatigen bestatigung confirmado confirmada aprovado aprobado,
cancel cancellation cancelado cancelada cancelamento storniert stornierung abgesagt annule,
reject decline deny refuse recusado rejeitado rechazado abgelehnt, reschedule postpone remarcado verschoben,
reminder remind lembrete recordatorio erinnerung rappel;
ship dispatch enviado enviamos versandt verschickt expedie, delivered entregue entregado zugestellt livre,
delay atrasado retrasado verspatet, refund reembolso erstattet;
start begin launch, finish complete done succeed success successful, fail failure, stop pause;
open reopen aberto abierto geoffnet, close resolve fechado cerrado geschlossen; paid, unpaid overdue;
on enable activate, off disable deactivate; lock block, unlock unblock; subscribe, unsubscribe;
add, remove delete; increase raise upgrade higher, decrease reduce downgrade lower; up, down; buy, sell;
before antes vorher, after depois despues nachher; left, right; north, south, east, west; front, back rear;
half, quarter; small, medium, large; black, white, red, green, blue, yellow; yes true sim ja, no false nao nein
"""
UNIT_CHOICES = list(map(_alternatives, _UNIT_CHOICES.split(";")))
CHOICES = UNIT_CHOICES + list(map(_alternatives, _OTHER_CHOICES.split(";")))

SYNONYMS = _alternatives("""
problem issue trouble error fault, broken damage defective faulty, want wish request ask need interested, call
phone, customer client user guest, appointment meeting sync visit session consultation, book reserve reservation,
ill illness sick unwell, angry upset unhappy frustrated annoyed, human person agent representative, talk speak,
parcel package shipment, price cost expensive total amount, invoice bill, ready available, send forward, change
update modify, wrong incorrect, repair fix, help assist support, login signin, receive get arrive, tell inform
notify, late overdue, twice double duplicate, soon shortly, quote estimate, buy purchase, create make, use usage,
demo demonstration, collect pickup pick, compensation goodwill, end expire, sorry apology apologize apologise,
check review verify
""")
# A text with one of these may deny a thing without the word "not".
COMPLAINTS = _set("""
fail fails failed failing problem issue trouble error broken wrong missing lost still stopped outage down dead refuses
""")
NEGATIONS = _set("""
no not never without cannot unable non nao sem nunca sin nicht kein keine ohne pas sans jamais не без
""")

# These words occur in messages on any subject. Some are stop words of languages that search has no list for.
COURTESIES = _set("""
good great news much like really also hat sich au aux ce ces cette des du il elle je l d n s qu que qui ne pas ses
son sa mon ma mes vos notre nos par dans avec etre a el los las lo su sus al es ha se mr mrs ms dr mme sr sra herr
frau hello hi hey dear thank thanks please kindly regards best sincerely cheers happy glad pleased hope look
forward know let feel free ola oi prezado prezada obrigado obrigada favor hola gracias saludos hallo guten danke
bitte hiermit bonjour merci votre vous nous avons le la les un une et est ete pour sur tu y en con del
""")
COMMONPLACES = _set("customer cliente kunde want prefer re order pedido bestellung booking account")
PUNCTUATION = frozenset(".,;:!?()[]")
GERMAN = _set("ist und der ihr wir das fur wurde sich nicht bitte")
GREETINGS = (
    "hello|hi|hey|dear|ola|oi|prezad[oa]|hola|estimad[oa]|hallo|liebe|lieber|sehr geehrter?|guten tag|bonjour"
)
CLOSINGS = (
    "(?:best|kind|warm) (?:regards|wishes)|regards|best|sincerely|cheers|thanks|thank you|atenciosamente|abracos?"
    "|saludos|atentamente|mit freundlichen grussen|(?:viele|beste|liebe|freundliche) grusse|cordialement"
)

# The last word of an argument's name says what it holds.
PROSE_FIELDS = _set("""
subject body text message msg summary note notes title description desc comment comments content details html
caption topic issue problem complaint inquiry purpose task memory review resolution interest query label obs memo
remarks instructions question feedback reply request assunto mensagem texto resumo titulo descricao observacao
observacoes asunto mensaje resumen descripcion notas betreff nachricht titel beschreibung notiz objet
""")
REASON_FIELDS = _set("reason justification explanation rationale why motivo grund motif")
EXACT_FIELDS = _set("""
address street location destination origin to from recipient recipients path file filename sql command
code script formula filter product item endereco direccion adresse
""")
# In these, 1.10 is not 1.1.
DOTTED_FIELDS = _set("version release section tag id code sku")
ORDERED_FIELDS = _set("row values cells route stops waypoints steps args order")
STREETS = _set("street road avenue lane boulevard")
TITLES = _set("mr mrs ms miss dr prof sr sra herr frau mme")
# What may stand between a date and a time, or before a number.
FILLERS = _set("at on um as #")
ABBREVIATIONS = {
    "st": "street", "str": "strasse", "ave": "avenue", "av": "avenida", "rd": "road", "ln": "lane", "sq": "square",
    "blvd": "boulevard", "apt": "apartment", "ste": "suite", "&": "and", "yes": "true", "no": "false",
}  # fmt: skip
