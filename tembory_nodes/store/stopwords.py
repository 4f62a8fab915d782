"""Words too common to search for, without accents."""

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
