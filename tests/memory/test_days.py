from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tembory_nodes.store.search import days as reader

TODAY = date(2025, 6, 18)  # A Wednesday.

# Spans, and the messages that name them, separated by bars.
NAMED = {
    "2025-03-05": """2025-03-05|at 2025-03-05T10:30:00Z|2025-03-05 10:30|2025/03/05|5.3.2025|am 5.3.25|05.03.25
        |2025年3月5日に|5 March 2025|Mar 5, 2025|March 5th,2025|5 de março de 2025|5 DE MARCO DE 2025|5-Mar-2025
        |am 5. März 2025|5 de marzo del 2025|on Wednesday, March 5, 2025|5 March this year|5. 3. 2025
        |5.3.2025 or 2025-03-05""",
    "2025-03-05 2025-05-03": "05/03/2025|5/3/25|05-03-2025",
    "2025-03-25": "25/03/2025|3/25/25",
    "2025-03-05 yearly": """5.3.|Was war am 5.3.?|March 5th|the 5th of March|am 5. März|5 de marzo
        |no dia 5 de março|cinco de marzo|on the fifth of March|3月5日|on 5 Mar|March 5 was fun
        |what about 5.3.|I ordered 2 March 5th""",
    "2025-05-01 yearly": "1º de maio|primeiro de maio|on May 1 we met|May 1st|it was 1 May.",
    "2024-10-25 yearly": "25 de out|dia 25/10|October 25",
    "2024-02-29 2020-02-29 2016-02-29": "February 29",
    "2025-06-05": "on the 5th|no dia 5|Was habe ich am 5. gesagt?|el día 5",
    "2025-05-31": "on the 31st",
    "2025-05-05": "on the 5th of last month|no dia 5 do mês passado",
    "2023-05-01..2023-05-31": "in May 2023|maio de 2023|the last weekend in May 2023|Mai 2023|2023年5月",
    "2024-03-01..2024-03-31": "in March last year|em março do ano passado",
    "2025-03-01..2025-03-31 yearly": "em março|in March|im März|en marzo",
    "2024-06-01..2024-06-30": "last June",
    "2025-06-18": "today|this morning|hoje|heute Morgen|esta mañana|nesta manhã",
    "2025-06-17": """YESTERDAY|ontem|gestern|ayer|last Tuesday|on Tuesday|terça passada|na terça-feira|na terça?
        |letzten Dienstag|el martes pasado""",
    "2025-06-17..2025-06-18": "last night|anoche|letzte Nacht",
    "2025-06-16": "the day before yesterday|anteontem|vorgestern|anteayer|antes de ayer",
    "2025-06-15": "three days ago|há 3 dias|3 dias atrás|há 3 dias atrás|vor drei Tagen|hace tres días",
    "2025-06-15..2025-06-16": "a couple of days ago|hace un par de días",
    "2025-06-13..2025-06-16": "a few days ago|há alguns dias|vor ein paar Tagen|hace unos días",
    "2025-06-01..2025-06-07": "two weeks ago|há umas duas semanas|vor 2 Wochen",
    "2025-05-04..2025-06-03": "a month ago|hace un mes|vor einem Monat",
    "2025-06-15..2025-06-18": "in the last 3 days|nos últimos três dias|die letzten drei Tage",
    "2025-06-11": "last Wednesday",
    "2025-06-10": "Tuesday last week|terça da semana passada|letzte Woche Dienstag",
    "2025-06-09..2025-06-15": "last week|semana passada|letzte Woche|la semana pasada",
    "2025-06-02..2025-06-08": "the week before last|semana retrasada|vorletzte Woche",
    "2025-06-16..2025-06-18": "this week|nesta semana|diese Woche",
    "2025-06-14..2025-06-15": "last weekend|this weekend|no fim de semana|am Wochenende|el fin de semana pasado",
    "2025-05-01..2025-05-31": "last month|mês passado|letzten Monat",
    "2025-06-01..2025-06-18": "this month|June 2025",
    "2024-01-01..2024-12-31": "last year|ano passado|letztes Jahr|el año pasado",
    "2025-06-17 2025-03-05": "yesterday, not 2025-03-05",
}
NOT_NAMED = """|Where is my order 20250305?|ORD-2025-03-05|2025-03-05-1234|#5/3/25|5.3.0|v1.2.2024|version 1.2.2024
    |upgrade to 5.3.12|I use Python 3.11.|10.1.2.2024|It costs 5.10.|$5.03|R$ 5,03|+49 30 12-03-2024-1|555-03-05
    |tel. 01.02.2020|1/2 cup|em 1/2 hora|open 24/7|at 10:30|um 10.12 Uhr|May I ask?|5 may be enough|may 2 people come
    |log in may fail|we march 5 miles|5 out of 10|the 2nd set|set 2000 as the limit|long ago|no mar|em dez minutos
    |Marco said so|falei com o Marco|Rio de Janeiro|on the 5th floor|I am 5.|a segunda via|na segunda tentativa
    |next Tuesday|terça que vem|next March|next week|tomorrow|5 March 2030|2025-06-19|March 5 next year|July 2025
    |31.2.2025|February 30|2025-13-01|0000-01-01|5 March 1850|9999-12-31|9999 years ago|on the 0th|in 3 days
    |three days|have a nice weekend|my last day|twenty one days ago"""


def days_named(query, today):
    return reader.days_named(query, today)[0]


def spans(text):
    if text.endswith(" yearly"):
        [span] = spans(text.removesuffix(" yearly"))
        return [tuple(day.replace(year=day.year - back) for day in span) for back in range(6)]
    days = [[date.fromisoformat(day) for day in span.split("..")] for span in text.split()]
    return [(span[0], span[-1]) for span in days]


@pytest.mark.parametrize(
    ("query", "expected"),
    [(query.strip(), days) for days, texts in NAMED.items() for query in texts.split("|")],
)
def test_a_message_gives_the_days_it_names(query, expected):
    assert days_named(query, TODAY) == spans(expected)


@pytest.mark.parametrize("query", [query.strip() for query in NOT_NAMED.split("|")])
def test_look_alikes_and_days_that_cannot_be_recalled_give_nothing(query):
    assert days_named(query, TODAY) == []


def test_on_a_sunday_last_weekend_is_the_one_before():
    assert days_named("this weekend or last weekend", date(2025, 6, 15)) == spans(
        "2025-06-14..2025-06-15 2025-06-07..2025-06-08"
    )


def test_the_limit_drops_older_years_before_it_drops_a_mention():
    found = days_named(", ".join(f"March {day}th" for day in range(4, 16)), TODAY)
    assert found == [(date(2025, 3, day),) * 2 for day in range(4, 16)]


def test_only_the_ends_of_a_long_message_are_read():
    filler = " word" * 1000
    assert days_named(f"today{filler} 2025-03-05{filler} yesterday", TODAY) == spans("2025-06-18 2025-06-17")


def test_a_number_that_is_cut_at_the_edge_is_no_date():
    assert (
        days_named("2025-03-05".rjust(2001) + "9" + " word" * 1000 + " 92025-03-05" + " " * 1990, TODAY) == []
    )


WORDS = sorted({word for texts in (*NAMED.values(), NOT_NAMED) for word in texts.replace("|", " ").split()})


@given(st.text() | st.lists(st.sampled_from(WORDS)).map(" ".join), st.just(TODAY) | st.dates())
def test_no_text_raises_and_every_span_has_begun(query, today):
    found = days_named(query, today)
    assert len(set(found)) == len(found) <= 12
    assert all(date(1970, 1, 1) <= first <= last <= today for first, last in found)
