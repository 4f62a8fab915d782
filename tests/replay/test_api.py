from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.replay.recordings import BOOKING, N8N, load
from tests.support import http_server

KEY = "n8n-test-key"
FIRST, SECOND = (N8N / "api-pages" / f"page-{number}.json" for number in (1, 2))
CURSOR = load(FIRST)["nextCursor"]


class Executions(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        self.server.requests.append((url.path, query))
        allowed = self.headers["X-N8N-API-KEY"] == KEY
        status, body = self.server.pages[query.get("cursor")] if allowed else (401, b"{}")
        self.send_response(status)
        self.send_header("Location", f"{self.server.url}/elsewhere")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def n8n(monkeypatch):
    monkeypatch.setenv("N8N_API_KEY", KEY)
    with http_server(Executions) as server:
        server.requests = []
        server.pages = {None: (200, FIRST.read_bytes()), CURSOR: (200, SECOND.read_bytes())}
        yield server


def test_all_pages_replay_like_the_exported_files(n8n, replay):
    assert replay("--n8n", n8n.url, "--workflow", "w1") == replay(BOOKING)
    assert [query.get("cursor") for _, query in n8n.requests] == [None, CURSOR]
    assert all((query["includeData"], query["workflowId"]) == ("true", "w1") for _, query in n8n.requests)


@pytest.mark.parametrize("path", ["/n8n/", "/n8n/api/v1", "/n8n/workflow/abc/executions/7?x=1"])
def test_an_address_copied_from_the_browser_will_do(path, n8n, replay):
    replay("--n8n", n8n.url + path)
    assert n8n.requests[0][0] == "/n8n/api/v1/executions"


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        ((500, b""), "HTTP 500"),
        ((302, b""), "redirects"),
        ((200, b"<html>Sign in"), "did not answer with a list"),
        ((200, FIRST.read_bytes()), "same page again"),
        ((200, SECOND.read_bytes()[:9000]), "cut off"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failed_page_stops_the_import_before_anything_is_stored(page, cause, n8n, run, tembory):
    n8n.pages[CURSOR] = page
    done = run("--n8n", n8n.url, "--store")
    assert (done.status, len(n8n.requests)) == (1, 2)
    assert cause in done.error
    assert list(tembory.conversation("sess-h").turns()) == []


@pytest.mark.parametrize("key", ["", "wrong-key", "line\nbreak"])
def test_a_missing_or_refused_key_is_explained_and_not_shown(key, n8n, run, monkeypatch):
    monkeypatch.setenv("N8N_API_KEY", key)
    done = run("--n8n", n8n.url)
    assert "N8N_API_KEY" in done.error
    assert not key or key not in done.error


def test_a_server_that_is_down_is_named_without_its_password(n8n, run):
    n8n.shutdown()
    n8n.server_close()
    done = run("--n8n", n8n.url.replace("//", "//me:s3cret@"))
    assert f"{n8n.url}/api/v1/executions did not answer" in done.error
    assert "s3cret" not in done.error
