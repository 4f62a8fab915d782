"""Where the HTTP tools go beyond n8n: addresses, JSON templates, credentials, limits and verdicts."""

import gzip
import hashlib
import json
import logging
import re
import socket

import pytest
from pydantic import SecretStr

from tembory_nodes.contract.errors import InvalidInput, ToolFailed
from tembory_nodes.engines.n8n.tools.builtin import TOOL_TYPES
from tembory_nodes.engines.n8n.tools.hosts import check_host
from tembory_nodes.engines.n8n.tools.http import exchange
from tembory_nodes.engines.n8n.tools.http.addresses import address
from tembory_nodes.engines.n8n.tools.http.templates import Filler
from tembory_nodes.guard.failures import NoReply, judge_exception
from tembory_nodes.n8n.expressions import Scope
from tests.engines.n8n.tool_rig import ITEM, call, serving, tool_node

V = "{{ $fromAI('v') }}"
KEY = {"httpHeaderAuth": {"name": "X-Shop", "value": "s3cret-of-shop"}}


@pytest.fixture(scope="module")
def servers():
    with serving() as one, serving() as other:
        yield one, other


@pytest.fixture
def api(servers):
    servers[0].expect()
    return servers[0]


@pytest.fixture
def elsewhere(servers):
    servers[1].expect()
    return servers[1]


def generic(kind):
    return {"authentication": "genericCredentialType", "genericAuthType": kind}


def pairs(**values):
    return {"parameters": [{"name": name, "value": value} for name, value in values.items()]}


def redirect(url, status=302):
    return {"status": status, "headers": {"location": url}}


def outcome(node, *given, **named):
    with pytest.raises((ToolFailed, NoReply)) as raised:
        call(node, *given, **named)
    return judge_exception(raised.value, []), str(raised.value)


def url_of(written, value):
    """Nothing is sent or looked up."""
    arguments = {"v": value, "id": "7"}
    scope = Scope([{"json": ITEM | {"base": "https://api.x.test"}}], like_n8n=True, from_ai=arguments)
    return address(Filler(scope, arguments, {}).template(written), arguments)


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *((f"=https://api.x.test{V}", value) for value in (".evil.test", "@evil.test", ":8443/a", "s/a")),
        *((f"=https://{V}.x.test/a", value) for value in ("evil.test/", "evil.test#", "evil.test\\", "a@b?")),
        (f"=https://api.x.test:{V}/a", "1@evil.test"),
        (f"=http{V}://api.x.test", "://evil.test/"),
        (f"={{{{ $json.base }}}}{V}", ".evil.test"),
        (f"={{{{ $json.missing }}}}{V}", "https://evil.test"),
        ("={{ 'https://api.x.test' + $fromAI('v').trim().toLowerCase() }}", " .EVIL.test"),
        ("={{ `https://api.x.test${$fromAI('v').slice(1)}` }}", "xy"),
        ("={{ 'https://' + $fromAI('v').split('@')[1] + '.x.test' }}", "a@evil.test/"),
        ("={{ 'https://api.x.test' + JSON.parse($fromAI('v')).path }}", '{"path": ".evil.test"}'),
        ("={{ $json.base + $fromAI('v', '', 'json').path }}", {"path": ".evil.test"}),
        (f"=https://api.x.test{V}", "\t.evil.test"),
        (f"=http://backend{V}", ".evil.test"),
        ("={{ 'https://' + $fromAI('v').split('@')[1].trim() + '.x.test' }}", "a@evil.test/"),
        (f"={V}://api.x.test", "https://evil.test/#"),
        ("={{ $json.base + JSON.parse($fromAI('v')).path }}", '{"path": ".evil.test"}'),
    ],
)
def test_the_model_cannot_choose_the_host(written, value):
    with pytest.raises(InvalidInput, match="another host"):
        url_of(written, value)


@pytest.mark.parametrize(
    "value", ["..", "../admin", "a/../../b", "%2e%2E/x", "..\\x", "..%2Fx", ".\n./x", "..;/x"]
)
def test_the_model_cannot_climb_out_of_the_path(value):
    with pytest.raises(InvalidInput, match="out of the tool's path"):
        url_of(f"=https://api.x.test/users/{V}/orders", value)


@pytest.mark.parametrize(
    ("written", "value", "url"),
    [
        (f"={V}", "http://any.test/a/../b", "http://any.test/a/../b"),
        (f"={{{{ $json.missing }}}}https://api.x.test/{V}", "a", "https://api.x.test/a"),
        ("={{ `${$json.base}/${$fromAI('v').toFixed(1)}` }}", 1.25, "https://api.x.test/1.3"),
        (f"=https://{V}/a", "any.test:8443", "https://any.test:8443/a"),
        (f"=https://{V}.x.test/a", "My-Shop", "https://My-Shop.x.test/a"),
        (f"=https://api.x.test:{V}/a", 8443, "https://api.x.test:8443/a"),
        (f"=https://api.x.test{V}", "/a?next=../b", "https://api.x.test/a?next=../b"),
        (f"=https://api.x.test/{V}", "a..b/@c.test", "https://api.x.test/a..b/@c.test"),
        (
            "={{ 'https://' + ($fromAI('v') == 'Europe' ? 'eu' : 'us') + '.x.test/' + $fromAI('id') }}",
            "Europe",
            "https://eu.x.test/7",
        ),
        ("={{ $json.base + '/' + $fromAI('v').toFixed(1) }}", 1.25, "https://api.x.test/1.3"),
        (
            "={{ $json.base + '/' + $fromAI('v').split('@')[1].trim() }}",
            "a@b.test",
            "https://api.x.test/b.test",
        ),
        ("={{ $fromAI('v').match(/https:\\S+/)[0] }}", "see https://any.test", "https://any.test"),
    ],
)
def test_the_author_can_leave_the_host_or_a_part_of_it_to_the_model(written, value, url):
    assert url_of(written, value) == url


def test_a_placeholder_cannot_move_the_request_either(api, elsewhere):
    node = tool_node("toolHttpRequest", 1.1, url=f"{api.url}{{path}}")
    assert outcome(node, {"path": f"@{elsewhere.host}/"})[0] == "failed"
    assert api.requests == elsewhere.requests == []


def test_only_the_author_sets_the_host_header_and_nobody_the_framing(api):
    node = tool_node(url=api.url, sendHeaders=True, specifyHeaders="json", jsonHeaders=f"={V}")
    assert "Only the tool's author" in outcome(node, {"v": '{"HOST": "admin.test"}'})[1]
    assert "not the name of a header" in outcome(node, {"v": '{"a: 1\\r\\nb": "2"}'})[1]
    assert api.requests == []
    call(node, {"v": '{"Content-Length": "50", "Transfer-Encoding": "chunked"}'})
    assert not {"content-length", "transfer-encoding"} & api.requests[0]["headers"].keys()

    node = tool_node(url=api.url, sendHeaders=True, headerParameters=pairs(Host="shop.test"))
    call(node)
    assert api.requests[1]["headers"]["host"] == "shop.test"
    assert "shop.test is not allowed" in outcome(node, allowed_hosts=["127.0.0.1"])[1]


@pytest.mark.parametrize(
    ("url", "entry", "allowed"),
    [
        ("https://API.x.test./a", "api.X.test", True),
        ("https://api.x.test:8443", "api.x.test", True),
        ("https://api.x.test", "api.x.test:443", True),
        ("http://api.x.test", "api.x.test:443", False),
        ("https://api.x.test", "api.x.test:80", False),
        ("https://a.b.x.test", "*.x.test", True),
        ("https://x.test", "*.x.test", False),
        ("https://evilx.test", "*.x.test", False),
        ("https://x.test.evil.test", "x.test", False),
        ("https://x.test@evil.test", "x.test", False),
        ("https://bücher.test", "xn--bcher-kva.test", True),
        ("http://[::1]:5/", "::1", True),
        ("http://[::1]:5/", "[::1]:6", False),
        ("file:///x.test", "*", False),
        ("http://a%2F.x.test", "*.x.test", False),
    ],
)
def test_allowed_hosts(url, entry, allowed):
    if allowed:
        check_host(url, [entry])
    else:
        with pytest.raises(InvalidInput):
            check_host(url, [entry])


def test_allowed_hosts_hold_for_every_hop_and_for_a_proxy(api, elsewhere):
    node = tool_node(url=api.url, method="POST")
    assert outcome(node, allowed_hosts=[])[0] == "failed"
    proxied = tool_node(url=api.url, options={"proxy": elsewhere.url})
    assert outcome(proxied, allowed_hosts=[api.host])[0] == "failed"
    assert api.requests == []

    api.expect(redirect(elsewhere.url))
    verdict, said = outcome(node, allowed_hosts=[api.host])
    assert (verdict, elsewhere.requests) == ("unknown", [])
    assert "allowed_hosts" in said


def test_a_credential_can_name_its_own_hosts(api):
    limited = KEY["httpHeaderAuth"] | {
        "allowedHttpRequestDomains": "domains",
        "allowedDomains": "a.test, b.test",
    }
    node = tool_node(url=api.url, **generic("httpHeaderAuth"))
    assert outcome(node, credentials={"httpHeaderAuth": limited})[0] == "failed"
    assert api.requests == []


@pytest.mark.parametrize("shares", [False, True])
def test_a_redirect_takes_no_secret_to_another_origin_unless_the_author_says_so(api, elsewhere, shares):
    headers = {"sendHeaders": True, "headerParameters": pairs(Cookie="a=1", Token="t", Lang="de")}
    options = {"sendCredentialsOnCrossOriginRedirect": True} if shares else {}
    api.expect(redirect("/here"), redirect(elsewhere.url))
    call(tool_node(url=api.url, **headers, **generic("httpHeaderAuth"), options=options), credentials=KEY)
    names = {"x-shop", "cookie", "token", "lang"}
    assert names <= api.requests[1]["headers"].keys()
    assert names & elsewhere.requests[0]["headers"].keys() == (names if shares else {"lang"})


def test_a_body_with_a_credential_is_not_redirected_to_another_origin(api, elsewhere):
    api.expect(redirect(elsewhere.url, 307))
    node = tool_node(url=api.url, method="POST", **generic("httpCustomAuth"))
    assert outcome(node, credentials={"httpCustomAuth": {"json": '{"body": {"key": "k"}}'}})[0] == "unknown"
    assert elsewhere.requests == []


def test_the_next_page_stays_on_the_host_and_pages_end(api, elsewhere):
    paging = {"paginationMode": "responseContainsNextURL", "nextURL": "={{ $response.body.next }}"}
    node = tool_node(url=api.url, options={"pagination": {"pagination": paging}})
    api.expect({"json": {"next": elsewhere.url}})
    assert "own host" in outcome(node)[1]
    assert elsewhere.requests == []
    api.expect(*[{"json": {"next": api.url}}] * 9)
    assert "same page" in outcome(node)[1]
    api.expect({"json": {"next": api.url}}, {"status": 429, "text": "slow down"})
    assert outcome(node) == ("unknown", "HTTP 429 Too Many Requests after an earlier page: slow down")


TEXTS = ['say "hi"\nthen go\\', '", "admin": true, "x": "', '1, "admin": true', "={{ 1 + 1 }} {v} $&"]


@pytest.mark.parametrize(
    "body",
    [
        f'={{"note": "{V}", "admin": false}}',
        f'={{"admin": false, "note": {V} }}',
        """={"admin": false, "note": {{ JSON.stringify($fromAI('v')) }} }""",
        """={"admin": false {{ $fromAI('v') ? ', "note": "' + $fromAI('v') + '"' : '' }} }""",
        """={{ '{"admin": false, "note": "' + $fromAI('v') + '"}' }}""",
    ],
)
def test_a_text_stays_one_value_in_a_json_template(api, body):
    node = tool_node(url=api.url, method="POST", sendBody=True, specifyBody="json", jsonBody=body)
    for text in TEXTS:
        call(node, {"v": text})
        assert json.loads(api.requests[-1]["body"]) == {"note": text, "admin": False}


def test_a_text_stays_one_value_in_raw_json_and_behind_a_placeholder(api):
    raw = {
        "contentType": "raw",
        "rawContentType": "application/json",
        "body": f'={{"note": "{V}", "w": "w"}}',
    }
    legacy = {"specifyBody": "json", "jsonBody": '{"note": "{v}", "w": {w}}'}
    for kind, version, body in (("httpRequestTool", 4.3, raw), ("toolHttpRequest", 1.1, legacy)):
        for text in [*TEXTS, "{w}"]:
            call(
                tool_node(kind, version, url=api.url, method="POST", sendBody=True, **body),
                {"v": text, "w": "w"},
            )
            assert json.loads(api.requests[-1]["body"]) == {"note": text, "w": "w"}


def test_an_object_in_a_json_template_is_sent_as_json_and_a_broken_template_is_not_sent(api):
    node = tool_node(
        url=api.url, method="POST", sendBody=True, specifyBody="json", jsonBody=f'={{"a": {V} }}'
    )
    for value in ({"b": [1]}, ["x", "y"], [1, 2]):
        call(node, {"v": value})
        assert json.loads(api.requests.pop()["body"]) == {"a": value}
    verdict, said = outcome(node, {"v": ""})
    assert (verdict, api.requests) == ("failed", [])
    assert "not valid JSON" in said


def test_an_action_carries_the_guards_key_unless_the_author_has_one(api):
    call(tool_node(url=api.url))
    call(tool_node(url=api.url, method="POST"))
    call(
        tool_node(
            url=api.url, method="PUT", sendHeaders=True, headerParameters=pairs(**{"Idempotency-Key": "own"})
        )
    )
    from_model = {"sendHeaders": True, "specifyHeaders": "json", "jsonHeaders": f"={V}"}
    call(tool_node(url=api.url, method="POST", **from_model), {"v": '{"Idempotency-Key": "new"}'})
    assert [each["headers"].get("idempotency-key") for each in api.requests] == [
        None,
        "key-1",
        "own",
        "key-1",
    ]


def hang_up(handler):
    handler.connection.shutdown(socket.SHUT_RDWR)


JSON = {"content-type": "application/json"}
GZIP = {"content-encoding": "gzip"}


@pytest.mark.parametrize(
    ("replies", "verdict", "words"),
    [
        (
            [{"status": 409, "text": "The server timed out."}],
            "failed",
            "HTTP 409 Conflict: The server timed out.",
        ),
        ([{"status": 400, "text": "x" * 99_000}], "failed", "xxx…"),
        ([{"status": 400, "text": "no gzip", "headers": GZIP}], "failed", "HTTP 400"),
        ([{"status": 502, "text": "connection refused"}], "unknown", "HTTP 502"),
        ([hang_up], "unknown", "broke off"),
        ([{"text": "<p>Booked", "headers": JSON}], "unknown", "not the JSON that was expected: <p>Booked"),
        ([{"text": "no gzip", "headers": GZIP}], "unknown", "can't be unpacked"),
        ([{"text": "x" * 200_000}], "unknown", "too much to read"),
        ([{"bytes": gzip.compress(b"x" * 10**7), "headers": GZIP}], "unknown", "too much to read"),
        ([redirect("/done", 303), {"status": 404}], "unknown", "HTTP 404 Not Found after a redirect"),
        ([redirect("ftp://127.0.0.1/")], "unknown", "URL is not valid"),
        ([redirect("/again")] * 3, "unknown", "more than 2 times"),
    ],
)
def test_only_a_refusal_is_a_certain_failure(api, monkeypatch, replies, verdict, words):
    monkeypatch.setattr(exchange, "MAX_RESPONSE_BYTES", 100_000)
    api.expect(*replies)
    node = tool_node(url=api.url, method="POST", options={"redirect": {"redirect": {"maxRedirects": 2}}})
    judged, said = outcome(node)
    assert (judged, len(api.requests)) == (verdict, len(replies))
    assert words in said
    assert len(said) < 1700


def test_never_error_does_not_hide_an_action_in_doubt(api):
    api.expect({"status": 500, "json": {"error": "no"}})
    node = tool_node(url=api.url, method="POST", options={"response": {"response": {"neverError": True}}})
    assert outcome(node) == ("unknown", 'HTTP 500 Internal Server Error: {"error": "no"}')


def test_a_refused_connection_is_a_certain_failure_but_not_after_a_redirect(api):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert outcome(tool_node(url=url, method="POST"))[0] == "failed"
        api.expect(redirect(url))
        assert outcome(tool_node(url=api.url, method="POST"))[0] == "unknown"


def test_the_timeout_ends_an_answer_that_keeps_dripping(api):
    def drip(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nx-slow: ")
        while not api.closing.wait(0.02):
            handler.wfile.write(b".")

    api.expect(drip)
    verdict, said = outcome(tool_node(url=api.url, method="POST", options={"timeout": 400}))
    assert "timed out after 0.4 s" in said
    assert verdict == "unknown" or not api.requests


def test_a_file_is_described_and_not_shown(api):
    api.expect({"bytes": b"%PDF\0", "headers": {"content-type": "application/pdf"}})
    assert "application/pdf, 5 bytes" in call(tool_node(url=api.url))[0]["data"]


def test_digest_authentication(api):
    api.expect({"status": 401, "headers": {"www-authenticate": 'Digest realm="shop", nonce="n1"'}})
    node = tool_node(url=f"{api.url}/a", **generic("httpDigestAuth"))
    assert call(node, credentials={"httpDigestAuth": {"user": "ann", "password": SecretStr("pw")}}) == [
        {"ok": True}
    ]

    def md5(text):
        return hashlib.md5(text.encode()).hexdigest()

    assert "authorization" not in api.requests[0]["headers"]
    assert md5(f"{md5('ann:shop:pw')}:n1:{md5('GET:/a')}") in api.requests[1]["headers"]["authorization"]


@pytest.mark.parametrize(
    ("kind", "given", "header"),
    [
        ("googleOAuth2Api", {"accessToken": "t"}, ("authorization", "Bearer t")),
        ("todoistApi", "t", ("authorization", "Bearer t")),
        ("anyApi", {"headers": {"X-Own": "t"}}, ("x-own", "t")),
    ],
)
def test_a_predefined_credential_takes_a_token_or_headers(api, kind, given, header):
    node = tool_node(url=api.url, authentication="predefinedCredentialType", nodeCredentialType=kind)
    assert TOOL_TYPES[node.type].credentials(node) == [kind]
    call(node, credentials={kind: given})
    assert header in api.requests[0]["headers"].items()


@pytest.mark.parametrize(
    ("kind", "given", "named"),
    [
        ("httpHeaderAuth", {"value": "s3cret"}, "`name` and `value`"),
        ("httpBasicAuth", "s3cret", "`user` and `password`"),
        ("httpCustomAuth", {"json": "{s3cret"}, "`json`"),
        ("oAuth2Api", {"clientSecret": "s3cret"}, "`accessToken`"),
    ],
)
def test_a_credential_of_the_wrong_shape_is_named_without_its_value(kind, given, named):
    node = tool_node(**generic(kind))
    with pytest.raises(InvalidInput, match=re.escape(named)) as raised:
        TOOL_TYPES[node.type].check_credentials(node, {kind: given})
    assert "s3cret" not in str(raised.value)


def test_a_credential_reaches_no_error_and_no_log(api, caplog):
    caplog.set_level(logging.INFO)
    api.expect({"status": 401, "text": "." * 1490 + "s3cret-of-shop"})
    credentials = {"httpQueryAuth": {"name": "k", "value": "s3cret-of-shop"}}
    _, said = outcome(tool_node(url=api.url, **generic("httpQueryAuth")), credentials=credentials)
    assert "s3cret" not in said + caplog.text


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"sendBody": True, "contentType": "binaryData"}, "uploads a file"),
        ({"provideSslCertificates": True}, "client certificate"),
        (generic("oAuth1Api"), "signs its requests"),
    ],
)
def test_what_does_not_run_here_is_named(parameters, words):
    assert (
        words
        in TOOL_TYPES["httpRequestTool"].lack(tool_node(**{"url": "https://x.test"} | parameters)).message
    )
