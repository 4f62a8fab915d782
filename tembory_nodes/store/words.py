"""What a stemmer doesn't know about words. All are in lower case and without accents."""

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

STOPWORDS = {
    "english": frozenset(_ENGLISH.split()),
    "portuguese": frozenset(_PORTUGUESE.split()),
    "german": frozenset(_GERMAN.split()),
    "mixed": frozenset((_ENGLISH + _PORTUGUESE + _GERMAN).split()),
}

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

MONTHS = [names.split()[0] for names in _MONTHS.split(",")]
BASE_FORMS = {
    word: forms.split()[0] for forms in f"{_MONTHS},{_IRREGULAR}".split(",") for word in forms.split()
}
