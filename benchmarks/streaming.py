"""Whether the first streamed text reaches the caller before the model has sent its second piece.

python benchmarks/streaming.py

Each turn has memory and the guard: the scripted model calls a tool, and then streams its answer over loopback with a
pause after each piece of text. One clock notes when the server hands over each piece and when the first arrives.
Every turn counts, the first one too. It fails if the text is late in any of them.
"""

import asyncio
import statistics
import sys
import time
from collections.abc import Iterator
from itertools import product

from scratch import scratch_server

from tembory_nodes import Tembory, astream_node, stream_node
from tembory_nodes.testing import Call, Reply, Request, ScriptedModel, anthropic, openai
from tembory_nodes.testing.script import pieces

TURNS = 30
PIECE_SECONDS = 0.05
ANSWER = "Booked: court 2, at nine"
WIRES = {
    "openai": (openai.completion, openai.completion_stream),
    "openai-responses": (openai.response, openai.response_stream),
    "anthropic": (anthropic.message, anthropic.message_stream),
}


def book(slot: int) -> str:
    """Book a court."""
    return f"B-{slot}"


def paced(provider: str, request: Request, sent: list[float]) -> Iterator[bytes]:
    whole, stream = WIRES[provider]
    for event in stream(whole(Reply(ANSWER), "scripted"), request.body):
        if is_piece := any(f'"{piece}"' in event for piece in pieces(ANSWER)):
            sent.append(time.perf_counter())
        yield event.encode()
        time.sleep(PIECE_SECONDS if is_piece else 0)


def one_turn(tembory: Tembory, provider: str, is_async: bool, number: int) -> tuple[float, float]:
    """The first text's seconds after the first piece, and before the second."""
    sent: list[float] = []

    def script(request: Request) -> Call | Reply:
        is_first = len(model.requests) == 1
        return Call("book", {"slot": number}) if is_first else Reply(body=paced(provider, request, sent))

    with ScriptedModel(script) as model:
        parameters = {
            "preset": model.preset(provider),
            "text": f"Book slot {number}.",
            "tools": [book],
            "memory": {"consolidation": "off"},
            "conversationId": f"{provider}-{is_async}",
            "dataVariable": "answer",
        }
        streaming = astream_node if is_async else stream_node
        events = streaming("temboryAiChat", parameters, credentials={"temboryApi": tembory})

        async def read() -> list[tuple[float, dict]]:
            return [(time.perf_counter(), event) async for event in events]

        timed = asyncio.run(read()) if is_async else [(time.perf_counter(), event) for event in events]
    texts = [(at, event["text"]) for at, event in timed if event["type"] == "text"]
    assert "".join(text for _, text in texts) == ANSWER, timed
    return texts[0][0] - sent[0], sent[1] - texts[0][0]


if __name__ == "__main__":
    late = 0
    with scratch_server() as url, Tembory(url) as tembory:
        for provider, is_async in product(WIRES, (False, True)):
            delays, leads = zip(
                *(one_turn(tembory, provider, is_async, n) for n in range(TURNS)), strict=True
            )
            in_time = sum(lead > 0 for lead in leads)
            late += TURNS - in_time
            print(
                f"{provider:17}{'async' if is_async else 'sync':6} in time {in_time} of {TURNS}; after the first "
                f"piece: median {statistics.median(delays) * 1000:.1f} ms, most {max(delays) * 1000:.1f} ms"
            )
        assert sum(action.status == "succeeded" for action in tembory.actions(limit=1000)) == 6 * TURNS
    sys.exit(late > 0)
