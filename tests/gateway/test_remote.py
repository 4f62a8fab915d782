"""What only the way through a gateway can get wrong. The shared behaviour is in tests/store/test_contract.py."""

import multiprocessing
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tembory_nodes import Tembory, TemboryError, Turn
from tembory_nodes.contract.errors import AccessDenied, StoreUnavailable
from tembory_nodes.gateway.app import url_of
from tembory_nodes.store.held import HELD_HEADER
from tembory_nodes.store.types import WindowRequest
from tests.gateway.serving import serving


@contextmanager
def in_front(answer):
    """A server that stands where a reverse proxy would. `answer` gives a status and a body, or None to hang up."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            if reply := answer(self.path, self.rfile.read(int(self.headers["content-length"])), self.headers):
                self.send_response(reply[0])
                self.end_headers()
                self.wfile.write(reply[1])

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield url_of(server.socket)
        server.shutdown()


@pytest.mark.parametrize("mishap", [None, (502, b"<h1>Bad Gateway</h1>")])
def test_a_lost_answer_is_asked_for_again_and_nothing_happens_twice(agent, chat, mishap):
    seen, runs = set(), []

    def lose_each_first_answer(path, body, headers):
        response = agent.post(path, content=body)
        if (path, body) in seen:
            return response.status_code, response.content
        seen.add((path, body))
        return mishap

    with in_front(lose_each_first_answer) as url:
        remote = Tembory(url, api_key="held by the front").conversation(chat.id)
        with remote.turn("Book 09:30") as turn:
            turn.output = turn.guard.run("book", {}, lambda claim: runs.append(claim) or "B-7").result
    assert len(runs) == 1
    assert [(turn.input, turn.output) for turn in chat.turns()] == [("Book 09:30", "B-7")]


@pytest.mark.parametrize(
    "reply", [(200, b"<html>Sign in</html>"), (200, b'{"ok": true}'), (404, b"Not found")]
)
def test_another_servers_answer_is_never_taken_for_a_receipt(reply):
    with in_front(lambda *_: reply) as url, pytest.raises(TemboryError) as caught:
        Tembory(url, api_key="any").conversation("a").write(Turn(input="Hello"))
    assert caught.value.code == "not_a_gateway"


def test_a_gateway_that_is_down_runs_no_action_and_is_named_without_the_key():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        chat = Tembory(url_of(deaf), api_key="tmb_secret").conversation("a")
        with pytest.raises(StoreUnavailable, match="Cannot reach the gateway at http://127") as caught:
            chat.guard.run("book", {}, lambda claim: pytest.fail("It ran."))
    assert "tmb_secret" not in str(caught.value)


def test_a_call_waits_out_a_restart_of_the_gateway(database_url, project, chat):
    with serving(database_url) as first:
        remote = Tembory(first.url, api_key=first.keys.create(project), reconnect_seconds=60)
        remote.conversation(chat.id).write(Turn(input="before"))
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(remote.conversation(chat.id).write, Turn(input="during"))
        with serving(database_url, port=int(first.url.rpartition(":")[2])):
            assert writing.result().revision == 2


def test_a_forked_child_uses_connections_of_its_own(gateway, project):
    remote = Tembory(gateway.url, api_key=gateway.keys.create(project))

    def converse(name):
        for revision in range(1, 11):
            receipt = remote.conversation(name).write(Turn(input=name))
            assert (receipt.conversation, receipt.revision) == (name, revision)

    converse("first")
    children = [multiprocessing.get_context("fork").Process(target=converse, args=[name]) for name in "abc"]
    for child in children:
        child.start()
    converse("parent")
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0, 0, 0]


@pytest.mark.parametrize("key", [None, "tmb_wrong", "schlüssel", "two\nlines"])
def test_a_missing_or_wrong_key_says_how_to_get_one(gateway, key):
    with pytest.raises(AccessDenied, match="tembory keys create") as caught:
        Tembory(gateway.url, api_key=key).conversation("a").read()
    assert caught.value.code == "invalid_key"


@pytest.mark.parametrize("ending", ["/", "/v1", "/v1/ "])
def test_the_url_and_key_may_be_pasted_loosely(gateway, project, ending):
    remote = Tembory(gateway.url + ending, api_key=f" {gateway.keys.create(project)}\n")
    assert remote.conversation("a").write(Turn(input="Hello")).revision == 1


def test_a_password_in_the_url_is_refused_and_not_repeated(gateway):
    with pytest.raises(TemboryError) as caught:
        Tembory(gateway.url.replace("//", "//me:hunter2@"), api_key="any").conversation("a").read()
    assert caught.value.code == "invalid_url"
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("path", "older"), [("write", "client"), ("1/write", "client"), ("99/write", "gateway")]
)
def test_a_client_of_another_version_is_told_what_to_upgrade(agent, chat, path, older):
    request = {"conversation": chat.id, "turn": {"input": "Hello"}, "key": "m1"}
    error = agent.post(f"/api/store/{path}", json=request).json()["error"]
    assert (error["code"], error["facts"], list(chat.turns())) == ("version_mismatch", {"upgrade": older}, [])


def test_a_gateway_that_lacks_this_versions_routes_is_to_be_upgraded(agent):
    def without_the_route(path, body, headers):
        response = agent.post("/api/elsewhere", content=body)
        return response.status_code, response.content

    with (
        in_front(without_the_route) as url,
        pytest.raises(TemboryError, match="Upgrade the gateway") as caught,
    ):
        Tembory(url, api_key="any").conversation("a").read()
    assert caught.value.code == "version_mismatch"


def test_a_client_is_not_sent_again_what_it_holds_and_still_reads_what_the_database_has(agent, chat):
    answers = []

    def passing_on(path, body, headers):
        response = agent.post(path, content=body, headers={HELD_HEADER: headers.get(HELD_HEADER, "")})
        answers.append(response.text)
        return response.status_code, response.content

    def sent_for_a_read():
        assert (
            remote.read(format="contract").payload["turns"] == chat.read(format="contract").payload["turns"]
        )
        assert remote_store.load(chat.id, WindowRequest()) == store.load(chat.id, WindowRequest())
        return answers[-2]

    with in_front(passing_on) as url:
        remote_store = (client := Tembory(url, api_key="held by the front")).store
        remote, store = client.conversation(chat.id), chat._memory.store
        chat.write(Turn(input="The zebra has the number Z-4417."))
        chat.read(consolidation="always")
        assert sent_for_a_read().count("Z-4417") > 1
        chat.write(Turn(input="And the lion?"))
        assert ("Z-4417" in (sent := sent_for_a_read()), "lion" in sent) == (False, True)
        chat.read(consolidation="always")
        assert "Z-4417" in sent_for_a_read()
        chat.rewind("t2")
        sent_for_a_read()
        chat.erase()
        chat.write(Turn(input="A new beginning."))
        assert "beginning" in sent_for_a_read()
