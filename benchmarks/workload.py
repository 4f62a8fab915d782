"""The turn that every cost benchmark writes, and the floor that it is compared with."""

import json
import random
from typing import NamedTuple

import psycopg

from tembory_nodes import ToolCall, Turn

_letters = random.Random(0)
# Every word is about as rare as every other, which is the hardest case for a search index.
VOCABULARY = ["".join(_letters.choices("etaoinshrdlucmfwyp", k=_letters.randint(2, 9))) for _ in range(3000)]


class Exchange(NamedTuple):
    """1,000 characters: a message, one tool call, and an answer."""

    id: str
    message: str
    arguments: dict[str, str]
    result: str
    answer: str

    @classmethod
    def make(cls, id: str) -> "Exchange":
        words = random.Random(id)

        def text(chars: int) -> str:
            return " ".join(words.choices(VOCABULARY, k=chars // 3))[:chars]

        return cls(id, text(120), {"q": text(31)}, f"R-{id} {text(600)}"[:600], text(240))

    def as_turn(self) -> Turn:
        call = ToolCall(name="lookup", arguments=self.arguments, result=self.result, id=f"call_{self.id}")
        return Turn(input=self.message, output=self.answer, tools=[call])


class Memory:
    """One contender. A turn reads the context, which it returns, and then writes durably."""

    longest = 100_000
    """The longest conversation that it can be measured at in reasonable time."""
    calls_model = False

    def turn(self, conversation: str, exchange: Exchange) -> object:
        raise NotImplementedError

    def fill(self, conversation: str, exchanges: list[Exchange]) -> None:
        for exchange in exchanges:
            self.turn(conversation, exchange)


class Floor(Memory):
    """One prepared SELECT of the last 20 turns and one INSERT. Nothing is parsed."""

    def __init__(self, url: str) -> None:
        self.connection = psycopg.connect(url, autocommit=True)
        self.connection.execute(
            "CREATE TABLE log (chat text, place bigserial, body text, PRIMARY KEY (chat, place))"
        )

    def turn(self, conversation: str, exchange: Exchange) -> object:
        last = "SELECT body FROM log WHERE chat = %s ORDER BY place DESC LIMIT 20"
        rows = self.connection.execute(last, [conversation], prepare=True).fetchall()
        append = "INSERT INTO log (chat, body) VALUES (%s, %s)"
        self.connection.execute(append, [conversation, json.dumps(exchange)], prepare=True)
        return rows
