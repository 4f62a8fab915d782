"""The word lists of search. All are spelled as `fold` leaves them: lower case, no accents."""

from itertools import pairwise

# Too common to search for.
_ENGLISH = """
a about after again all also am an and any are as at be because been before being both but by can could d did
do does doing don down each few for from had has have having he her here hers him his how i if in into is it
its just ll m me more most my no nor not now of off on once only or other our out over own re s same she
should so some such t than that the their them then there these they this those through to too up us ve very
was we were what when where which while who whom why will with would you your yours
"""
_PORTUGUESE = """
a ao aos as com como da das de dela dele do dos e ela elas ele eles em essa esse esta estao este estou eu foi
isso isto ja lhe mais mas me meu meus minha minhas muito na nao nas no nos nossa nosso o os ou para pela pelo
por qual quando que quem se sem ser seu seus sua suas tambem te tem tenho um uma voce voces
"""
_GERMAN = """
aber als am an auch auf aus bei bin bis da das dass dein deine dem den der des dich die diese dieser dir doch
du ein eine einem einen einer er es fur habe haben hatte ich ihr ihre im in ist ja kann mein meine meinem
meinen meiner mich mir mit nach nicht noch nur oder sich sie sind so uber um und uns vom von vor was welche
wenn wer werden wie wir wird wo zu zum zur
"""
# These mean nothing in English, Portuguese or German, unlike "son", "sin", "con" or "los".
_ONLY_SPANISH = """
aunque cual cuales cuando el ellas ellos esa ese eso esto estoy muy nosotros nuestra nuestro quien tambien
tengo tiene unos usted ustedes
"""
_SPANISH = """
a al como con de del donde ella en es esta estan este fue ha hay la las le les lo los mas me mi mis no nos o
para pero por que se si sin son su sus te tu tus un una unas y ya yo
"""
_RUSSIAN = """
а без бы был была были было в вам вас ваш во вот все вы где да для до его ее если есть еще же за и из или им их
к как какая какие какой когда кто ли меня мне мое мои мой моя мы на нам нас наш не нет но о об он она они оно
от по при с со так там тебе тебя то тоже только ты у уже что чтобы эта эти это этот я
"""
# The word for "on" is left out, because it folds to the name Ali.
_ARABIC = """
الي التي الذي ان انا انت انه او اي اين بعد تلك ثم ذلك عن عند في قد كان كانت كل كيف لا لقد لك لكن لم لن له لها
لي ما ماذا متي مع من نحن هذا هذه هل هم هنا هو هي و يا
"""
_HINDI = """
अपना अपनी अपने आप इस उस एक और कब कहां का कि की के कैसे को कौन क्या जो तक तुम तो था थी थे नहीं ने पर भी मुझे में
मेरा मेरी मेरे मैं मैंने यह या ये लिए वह वे से हम ही हूं है हैं हो
"""
_KOREAN = """
것 그 그것 그런데 그리고 나는 나를 나의 내 내가 너 네 또 무엇 뭐 뭘 및 수 안 어디 어떻게 언제 왜 우리 이것 있다
있습니다 있어요 저 저는 저를 저의 제 제가 좀 주세요 하지만
"""

STOPWORDS = {
    "english": frozenset(_ENGLISH.split()),
    "portuguese": frozenset(_PORTUGUESE.split()),
    "german": frozenset(_GERMAN.split()),
    "spanish": frozenset((_SPANISH + _ONLY_SPANISH).split()),
    "russian": frozenset(_RUSSIAN.split()),
    "arabic": frozenset(_ARABIC.split()),
    "hindi": frozenset(_HINDI.split()),
    "korean": frozenset(_KOREAN.split()),
    "mixed": frozenset((_ENGLISH + _PORTUGUESE + _GERMAN).split()),
}
ONLY_SPANISH_STOPWORDS = frozenset(_ONLY_SPANISH.split())
# Chinese and Japanese pronouns, particles and the like.
_FUNCTION_CHARACTERS = """
的了是在我你您他她它们們这這那个
個吗嗎呢吧啊和与與也都就不有很把被对對么麼什请請一私僕何
"""
FUNCTION_CHARACTERS = frozenset(_FUNCTION_CHARACTERS) - {"\n"}
_JAPANESE_GRAMMAR = """
について ください ません ました ましょう ますか ですか でした でしょう しています している あります ありません
します しました したい られます された ない から まで には では とは のは のが のを ので この その これは それは
はどこ はいつ という ことが えて って
"""
JAPANESE_GRAMMAR = frozenset(a + b for phrase in _JAPANESE_GRAMMAR.split() for a, b in pairwise(phrase))

_MONTHS = """
january janeiro januar, february fevereiro februar, march marco marz, april abril, may maio mai, june junho juni,
july julho juli, august agosto, september setembro, october outubro oktober, november novembro,
december dezembro dezember
"""
# A question asks what someone did "buy", and the answer says "bought".
_IRREGULAR = """
become became, begin began begun, bend bent, bite bitten, blow blew blown, break broke broken, bring brought,
build built, burn burnt, buy bought, catch caught, child children, choose chose chosen, come came, deal dealt,
dig dug, draw drew drawn, dream dreamt, drink drank drunk, drive drove driven, eat ate eaten, fall fell fallen,
feed fed, feel felt, fight fought, find found, fly flew flown, foot feet, forget forgot forgotten,
forgive forgave forgiven, freeze froze frozen, get got gotten, give gave given, go goes went gone, grow grew grown,
hang hung, hear heard, hide hid hidden, hold held, keep kept, know knew known, lead led, learn learnt, leave left,
lend lent, lose lost, make made, man men, mean meant, meet met, mouse mice, pay paid, ride rode ridden, ring rang rung,
run ran, say said, see saw seen, seek sought, sell sold, send sent, shake shook shaken, shoot shot, show shown,
sing sang sung, sink sank sunk, sit sat, sleep slept, speak spoke spoken, spend spent, stand stood, steal stole stolen,
stick stuck, swim swam swum, take took taken, teach taught, tear tore torn, tell told, think thought,
throw threw thrown, tooth teeth, understand understood, wake woke woken, wear wore worn, win won,
withdraw withdrew withdrawn, woman women, write wrote written
"""
# A rule for these Spanish plurals would also catch "pieces" and "doces".
_SPANISH_PLURALS = "actriz actrices, lapiz lapices, luz luces, nuez nueces, raiz raices, vez veces"

BASE_FORMS = {
    word: forms.split()[0]
    for forms in f"{_MONTHS},{_IRREGULAR},{_SPANISH_PLURALS}".split(",")
    for word in forms.split()
}

_ARABIC_PREFIXES = "و ف ب ل وب ول ال وال فال بال كال لل وبال ولل"
_ARABIC_SUFFIXES = "هاي ات ان ون ين ها هم كم نا ه ي ك ت"
_HEBREW_PREFIXES = "ה ו ב ל כ מ ש וה וב ול וכ ומ וש מה שה שב של שמ כש ומה כשה"
_HEBREW_SUFFIXES = "ימ ות ה ת י"
ARABIC_PREFIXES, ARABIC_SUFFIXES = _ARABIC_PREFIXES.split(), _ARABIC_SUFFIXES.split()
HEBREW_PREFIXES, HEBREW_SUFFIXES = _HEBREW_PREFIXES.split(), _HEBREW_SUFFIXES.split()

# Some Korean endings follow only a consonant or only a vowel, which tells them from a word's last syllable.
_AFTER_CONSONANT = "이 은 을 과 으로 이나 이랑 이라고 이에요 이야 이다 이었어요 으면 으세요 습니다 습니까"
_AFTER_VOWEL = "가 를 와 랑 라고 예요 였어요"
_AFTER_EITHER = """
는 의 에 도 만 로 들 에서 에게 한테 께서 까지 부터 보다 처럼 마다 입니다 입니까 인가요 인데 고 다 면 지만 는데 어요
아요 어서 아서 나요 세요 었다 았다 었어요 았어요 었습니다 았습니다 하다 하고 하는 하면 한 할 해 해서 해요 했다 했어
했어요 했는데 했습니다 합니다 하세요 해주세요 된 됐어요 됩니다 되었습니다
"""
KOREAN_AFTER_CONSONANT = frozenset((_AFTER_CONSONANT + " " + _AFTER_EITHER).split())
KOREAN_AFTER_VOWEL = frozenset((_AFTER_VOWEL + " " + _AFTER_EITHER).split())
