import asyncio
import json
import multiprocessing
import random
import socket
import threading
import time
from contextlib import contextmanager, suppress
from http.server import ThreadingHTTPServer

import httpx
import psycopg
import pytest

from tembory_nodes import TemboryError, ToolCall, Turn

FORMATS = ["openai", "anthropic", "langchain", "history", "text", "contract"]
TURN_LEASES = "turn_leases JOIN tembory.conversations ON id = conversation_id"


def size(payload):
    text = (
        payload
        if isinstance(payload, str)
        else json.dumps(payload, ensure_ascii=False, separators=(",", ":"))
    )
    return len(text)


def shown(chat, query=None, **options):
    return chat.read(query, format="text", **options).payload


def booking(slot="09:30", ref="B-7", **fields):
    call = ToolCall(name="book", arguments={"slot": slot}, result={"ref": ref})
    return Turn(**{"input": f"Book {slot}", "output": "Done.", "tools": [call]} | fields)


def small_talk(chat, count, *, reading=True):
    for number in range(count):
        if reading:
            chat.read()
        chat.write(
            Turn(input=f"Some chatter on the weather, round {number}. " * 4, output="It looks mild. " * 10)
        )


def long_answer(topic, seed):
    """About 4,000 characters, as assistants write them."""
    things = [
        "garden",
        "printer",
        "bicycle",
        "coffee",
        "window",
        "ladder",
        "painting",
        "battery",
        "curtain",
        "pillow",
        "engine",
        "kettle",
    ]
    pick = random.Random(seed).choice
    lines = (
        f"- Check the {pick(things)} before the {topic}, and note what the {pick(things)} needs."
        for _ in range(52)
    )
    return "\n".join(lines)


def fold_index(chat):
    """As happens every 512 turns."""
    folding = "SELECT tembory.fold_terms(id, folded_through, revision) FROM tembory.conversations"
    store = chat._memory.store
    sql(store.database.url, f"{folding} WHERE project = %s AND name = %s", store.project, chat.id)


def refused(code, function, *arguments, **options):
    with pytest.raises(TemboryError) as caught:
        function(*arguments, **options)
    assert caught.value.code == code, caught.value
    return caught.value


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


@contextmanager
def http_server(handler):
    """Serves on loopback until the block ends. The server's `url` says where."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_up(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, verify=False, trust_env=False).is_success


def raising(error):
    def tool(claim):
        raise error

    return tool


def outline(chat):
    return [
        (turn.status, turn.input, turn.output, [call.name for call in turn.tools]) for turn in chat.turns()
    ]


def race(count, work):
    """Runs `work(number)` in forked processes that start together, and returns what each returned."""
    context = multiprocessing.get_context("fork")
    barrier, results = context.Barrier(count), context.Queue()

    def run(number):
        barrier.wait(60)
        try:
            results.put((number, work(number)))
        except Exception as error:
            results.put((number, error))

    processes = [context.Process(target=run, args=[number]) for number in range(count)]
    for process in processes:
        process.start()
    answers = dict(results.get(timeout=120) for _ in processes)
    for process in processes:
        process.join()
    for answer in answers.values():
        if isinstance(answer, Exception):
            raise answer
    return [answers[number] for number in range(count)]


def sql(url, statement, *parameters):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else None


def tables_holding(url, text):
    tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'tembory' ORDER BY 1"
    found = "SELECT 1 FROM tembory.{} t WHERE strpos(lower(t::text), lower(%s)) > 0 LIMIT 1"
    with psycopg.connect(url, autocommit=True) as connection:
        names = [name for (name,) in connection.execute(tables)]
        return [name for name in names if connection.execute(found.format(name), [text]).rowcount]


class TopicEmbedder:
    """One dimension per topic, so that texts are near by meaning without sharing a word."""

    topics = (("dog", "puppy"), ("invoice", "bill"), ("train", "railway"))

    def __init__(self):
        self.texts = []

    def embed_documents(self, texts):
        self.texts += texts
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text):
        return [0.1, *(float(any(word in text for word in topic)) for topic in self.topics)]


def leases(url, project):
    """How many turns of a project hold a conversation or wait for one."""
    return sql(url, f"SELECT count(*) FROM tembory.{TURN_LEASES} WHERE project = %s", project)[0][0]


def outlive_lease(url, project, table, ends="lease_until"):
    """Waits until the newest lease in this table would have run out, and then for its next renewal."""
    latest = f"SELECT max({ends}), now() FROM tembory.{table} WHERE project = %s"
    first_end, _ = sql(url, latest, project)[0]
    eventually(lambda: sql(url, latest, project)[0][1] > first_end)
    later_end, _ = sql(url, latest, project)[0]
    eventually(lambda: sql(url, latest, project)[0][0] > later_end)


def cancel_once(event, work):
    """Runs `work()` as a task, and cancels it once the event is set."""

    async def cancelled():
        task = asyncio.create_task(work())
        await asyncio.to_thread(event.wait, 60)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)

    asyncio.run(cancelled())


def fall_quiet(chat):
    """Ends a quiet period of up to a minute, by moving the messages that wait back in time."""
    store = chat._memory.store
    back = "UPDATE tembory.inbox SET at = at - interval '61 s' WHERE conversation_id = tembory.id_of(%s, %s)"
    sql(store.database.url, back, store.project, chat.id)
