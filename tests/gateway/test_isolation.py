"""Every route is walked with no key, with another project's key, with an agent's key and with a read-only one."""

from uuid import uuid4

import psycopg
import pytest

from tembory_nodes import Tembory, ToolCall, ToolPolicy, Turn
from tembory_nodes.client import OpenTurn
from tembory_nodes.contract.errors import AccessDenied
from tembory_nodes.gateway.gate import FOR_READERS, is_proxied
from tembory_nodes.gateway.inspector import routes as inspector
from tembory_nodes.gateway.proxy.routes import proxy_router
from tembory_nodes.store import remote
from tembory_nodes.testing import Reply, ScriptedModel
from tests.gateway.conftest import POLICIES
from tests.gateway.serving import every_api, serving, signed_in
from tests.support import eventually

SECRET = "PIN-4711"
CHAT = {"conversation": "test-chat"}
OPEN = {"GET /health", "GET /inspector/sign-in", "POST /inspector/sign-in"}
ASKING = {"role": "user", "content": "What is my PIN?"}
WITH_MESSAGES = [
    *(f"POST /v1/{path}" for path in ("chat/completions", "messages", "messages/count_tokens")),
    "POST /openai/deployments/{model}/chat/completions",
]
WITH_INPUT = ["POST /v1/responses", "POST /openai/responses"]
WITH_CONTENTS = [
    f"POST /{version}/models/{{model}}:{name}"
    for version in ("v1", "v1beta")
    for name in ("generateContent", "streamGenerateContent", "countTokens")
]
FOR_OPERATORS = {
    "DELETE /api/conversations",
    *(f"POST /inspector/{form}" for form in ("action", "pause", "resume", "reply", "rewind", "erase")),
    *(f"POST /api/actions/{{action}}/{verb}" for verb in ("approve", "deny", "settle")),
    *(f"POST /api/store/2/{name}" for name in ("decide", "configure", "restore", "erase", "erase_user")),
    "POST /api/store/2/undelivered",
}


@pytest.fixture(scope="module")
def model():
    counted = Reply(body={"input_tokens": 9})
    with ScriptedModel(lambda request: counted if "count" in request.path else "Hello.") as scripted:
        yield scripted


@pytest.fixture(scope="module")
def gateway(database_url, model):
    with serving(database_url, every_api(model), policies=POLICIES) as running:
        yield running


@pytest.fixture
def owner(tembory):
    """A project with something of every kind, and a valid request per route that aims at it."""
    chat = tembory.conversation("test-chat", user="ana")
    chat.write(
        Turn(input=SECRET, tools=[ToolCall(name="look_up", result=SECRET)], tokens=[{"model": SECRET}]),
        key="m1",
    )
    tembory.store.change_fact(chat.id, "fact", "pin", SECRET, "ana", "user")
    tembory.store.put_record("handle", "h1", SECRET, 600, chat.id)
    paused = OpenTurn(chat._memory, SECRET, draft="d")
    paused.open(0)
    paused.suspend()
    chat.link(f"alias-{SECRET}")
    waiting = chat.guard.claim("refund", {"note": SECRET}, policy=ToolPolicy(approval=True)).action
    running = chat.guard.claim("book", {"note": SECRET}).claim
    chat.guard.report(chat.guard.claim("mail", {"note": SECRET}).claim, unknown=True)
    (unknown,) = tembory.store.actions(statuses=["unknown"])
    held = {"action": running.action, "token": running.token}
    return public_requests(waiting.id, unknown.id, running.model_dump()) | {
        f"POST /api/store/2/{name}": {"json": body} for name, body in store_requests(waiting.id, held).items()
    }


def public_requests(waiting, unknown, claim):
    fact, page = {"key": "pin", "user": "ana", "scope": "user"}, {"id": "test-chat"}
    ticket = CHAT | {"key": "m1", "token": "t", "turn": {}, "counts": {}}
    proxied = {"headers": {"x-tembory-conversation": "test-chat"}}
    return {
        "POST /api/context": {"json": CHAT | {"user": "ana", "query": "PIN"}},
        "POST /api/turns": {"json": CHAT | {"turn": {"input": "Hello"}, "key": "m1"}},
        "POST /api/turns/open": {
            "json": CHAT | {"input": "PIN", "key": "m1", "lease_seconds": 0.001, "wait_seconds": 0}
        },
        "POST /api/turns/finish": {"json": {"ticket": ticket}, "refused": 409},
        "POST /api/turns/rewind": {"json": CHAT | {"turn": "t1", "wait_seconds": 0}, "refused": 404},
        "POST /api/messages": {"json": CHAT | {"text": "Hello"}},
        "POST /api/conversations/pause": {"json": CHAT},
        "POST /api/conversations/handover": {"json": CHAT | {"reason": "Help"}},
        "POST /api/conversations/resume": {"json": CHAT, "refused": 404},
        "GET /api/search": {"params": {"query": "PIN"}},
        "GET /api/turns": {"params": CHAT, "refused": 404},
        "GET /api/facts": {"params": CHAT | {"user": "ana"}, "refused": 404},
        "PUT /api/facts": {"json": CHAT | fact | {"value": "0000"}},
        "DELETE /api/facts": {"params": CHAT | fact, "refused": 404},
        "GET /api/conversations": {},
        "DELETE /api/conversations": {"params": CHAT, "refused": 404},
        "POST /api/claims": {"json": CHAT | {"tool": "book"}},
        "POST /api/reports": {"json": CHAT | {"claim": claim, "result": 1}, "refused": 404},
        "GET /api/actions": {},
        "POST /api/actions/{action}/approve": {"action": waiting, "refused": 404},
        "POST /api/actions/{action}/deny": {"action": waiting, "refused": 404},
        "POST /api/actions/{action}/settle": {
            "action": unknown,
            "json": {"status": "failed"},
            "refused": 404,
        },
        "GET /inspector": {},
        "GET /inspector/": {},
        "GET /inspector/conversations": {"params": {"search": "PIN"}},
        "GET /inspector/actions": {"params": {"view": "all"}},
        "GET /inspector/conversation": {"params": page, "refused": 404},
        "POST /inspector/conversation": {"params": page, "data": {}, "refused": 404},
        "GET /inspector/turn": {"params": page | {"revision": 1}, "refused": 404},
        "POST /inspector/fact": {
            "params": page | {"kind": "fact", "key": "pin", "user": "ana"},
            "data": {"change": "forgotten"},
            "refused": 404,
        },
        "POST /inspector/action": {
            "params": {"action": waiting},
            "data": {"status": "approved"},
            "refused": 404,
        },
        "POST /inspector/facts": {"params": page, "data": {"fact": "pin", "value": "0"}, "refused": 404},
        "POST /inspector/pause": {"params": page, "data": {}, "refused": 404},
        "POST /inspector/resume": {"params": page, "data": {}, "refused": 404},
        "POST /inspector/reply": {"params": page, "data": {"key": "k", "text": "Hello"}, "refused": 404},
        "POST /inspector/rewind": {"params": page | {"turn": 1}, "data": {"revision": 1}, "refused": 404},
        "POST /inspector/erase": {"params": page | {"user": "ana"}, "data": {}, "refused": 404},
        "POST /inspector/sign-out": {"data": {}},
        **dict.fromkeys(WITH_MESSAGES, proxied | {"json": {"model": "m", "messages": [ASKING]}}),
        **dict.fromkeys(WITH_INPUT, proxied | {"json": {"model": "m", "input": [ASKING]}}),
        **dict.fromkeys(WITH_CONTENTS, proxied | {"json": {"contents": [{"parts": [{"text": "My PIN?"}]}]}}),
        **{f"GET /{root}/models": {} for root in ("v1", "v1beta", "openai")},
    }


def store_requests(waiting, held):
    lease, record = CHAT | {"key": "m1", "token": "t"}, {"kind": "handle", "key": "h1"}
    call = {
        "tool": "book",
        "arguments": {},
        "call_hash": "h",
        "exact_hash": "h",
        "policy": {"scope": "project"},
    }
    call.update(user="ana", token="t", lease_seconds=60, turn_key="m1")
    draft = {
        "id": "d",
        "token": "t",
        "status": "paused",
        "key": "m2",
        "turn": {},
        "calls_key": "m2",
        "counts": {},
    }
    return {
        "write": CHAT | {"turn": {"input": "Hello"}, "key": "m1"},
        "turns": CHAT,
        "latest_turns": CHAT | {"limit": 5},
        "inbox": CHAT,
        "revision_under": CHAT | {"key": "m1"},
        "pause": CHAT | {"by": "someone"},
        "resume": CHAT,
        "rewind": CHAT | {"rewind": {"revision": 1, "by": "someone"}, "token": "t"},
        "open_turn": CHAT | {"lease": {"key": "m1", "token": "t", "seconds": 60, "draft": "d"}},
        "save_draft": CHAT | {"draft": draft},
        "drafts": CHAT | {"cues": []},
        "renew_turn": lease,
        "count_tokens": CHAT | {"tokens": [{"model": "m", "input": 1, "id": "c"}]},
        "figures": CHAT,
        "lapse_turn": CHAT | {"token": "t"},
        "release_turn": CHAT | {"token": "t"},
        "load": CHAT | {"request": {"user": "ana", "query": "PIN", "recall": "user"}},
        "search": CHAT | {"query": "PIN", "limit": 5},
        "search_project": {"query": "PIN", "user": None, "limit": 5},
        "lease_summary": CHAT | {"read_id": 1, "version": 0, "token": "t", "seconds": 60},
        "save_summary": CHAT | {"read_id": 1, "summary": {"through": 1, "text": "Nothing."}, "facts": []},
        "fail_summary": CHAT | {"token": "t", "error": "Down", "pause_seconds": 60},
        "change_fact": CHAT | {"kind": "fact", "key": "pin", "value": None, "user": "ana", "scope": "user"},
        "facts": CHAT | {"user": "ana", "history": True},
        "count_unembedded": {"space": "a/b/1"},
        "unembedded": CHAT | {"space": "a/b/1", "after": 0, "limit": 10},
        "add_vectors": CHAT | {"revision": 1, "vectors": {"space": "a/b/1", "chunks": [[1.0]]}},
        "claim": CHAT | {"call": call},
        "renew_claim": held | {"lease_seconds": 0.001},
        "report": held | {"status": "succeeded"},
        "decide": {"action": waiting, "status": "approved", "by": "someone"},
        "actions": {"action": waiting},
        "approved_calls": {},
        "claim_approved": {"action": waiting, "token": "t", "lease_seconds": 60},
        "mark_recorded": {"action": waiting},
        "undelivered": {},
        "get_record": record,
        "put_record": record | {"value": 1, "ttl_seconds": 60},
        "settings": {},
        "configure": {"settings": {"budget_chars": 1000}},
        "conversations": {"user": "ana"},
        "conversation": CHAT,
        "link": {"conversation": "mine", "alias": "test-chat"},
        "export": CHAT,
        "restore": {"archive": CHAT | {"aliases": ["another"]}},
        "erase": CHAT,
        "erase_user": {"user": "ana"},
    }


def all_routes(gateway):
    proxy = proxy_router(projects=None, presets={})
    with gateway.http() as http:
        paths = http.get("/openapi.json").json()["paths"]
    unlisted = [*(("/inspector", part) for part in inspector.PARTS), ("", proxy)]
    return {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods} | {
        f"{method} {prefix}{route.path}"
        for prefix, router in unlisted
        for route in router.routes
        for method in getattr(route, "methods", ())
    }


def send(gateway, key, route, action=None, refused=None, **request):
    method, path = route.format(action=action, model="m").split()
    with gateway.http(None if "data" in request else key) as http:
        if "data" in request and key:
            request["data"] = request["data"] | {"token": signed_in(http, key)}
        return http.request(method, path, **request)


def everything_of(tembory):
    store = tembory.store
    return remote.encode(
        [store.export("test-chat"), store.settings(), store.get_record("handle", "h1").value]
    )


def test_the_walk_leaves_out_no_route(gateway, owner):
    assert all_routes(gateway) - OPEN - owner.keys() == set()


def test_no_route_answers_without_a_key(gateway, owner):
    statuses = {route: send(gateway, None, route, **request).status_code for route, request in owner.items()}
    assert statuses == dict.fromkeys(owner, 401)


def test_no_route_shows_or_changes_another_projects_data(gateway, model, owner, tembory, project):
    before = everything_of(tembory)
    for route, request in owner.items():
        response = send(gateway, gateway.keys.create(f"other-{uuid4().hex}", "operator"), route, **request)
        valid = {200, 204, 303} | ({404, 409} if "/store/" in route else set())
        assert response.status_code in ({request["refused"]} if "refused" in request else valid), route
        assert SECRET not in response.text, route
    assert everything_of(tembory) == before
    assert SECRET not in str([request.body for request in model.requests])

    for route in ("POST /api/context", "POST /api/store/2/export", "GET /inspector/conversation"):
        assert SECRET in send(gateway, gateway.keys.create(project), route, **owner[route]).text


def test_an_agent_key_is_refused_exactly_where_an_operator_is_needed(gateway, owner, tembory, project):
    key = gateway.keys.create(project)
    walked = {route: request for route, request in owner.items() if not is_proxied(route.split()[1])}
    refused = {
        route for route, request in walked.items() if send(gateway, key, route, **request).status_code == 403
    }
    assert refused == FOR_OPERATORS
    assert [action.tool for action in tembory.store.actions(statuses=["needs_approval"])] == ["refund"]


def all_rows(database_url):
    with psycopg.connect(database_url) as connection:
        tables = connection.execute(
            "SELECT tablename FROM pg_tables WHERE schemaname = 'tembory' AND tablename <> 'inspector_sessions'"
        ).fetchall()
        versions = "SELECT sum(hashtext(ctid::text || xmin::text)) FROM tembory.{}"
        return {table: connection.execute(versions.format(table)).fetchone() for (table,) in tables}


def test_a_read_only_key_may_look_and_changes_no_row_by_any_route(
    gateway, model, owner, project, database_url
):
    key = gateway.keys.create(project, "reader")
    before, asked = all_rows(database_url), len(model.requests)
    answers = {route: send(gateway, key, route, **request) for route, request in owner.items()}
    assert all_rows(database_url) == before
    assert len(model.requests) == asked

    allowed = {route for route, answer in answers.items() if answer.status_code != 403}
    assert {answers[route].status_code for route in allowed} == {200, 303}
    assert allowed == {" ".join(route) for route in FOR_READERS} & owner.keys()
    assert {route for route in owner if route.startswith("GET /inspector")} < allowed
    assert SECRET in answers["GET /inspector/conversation"].text


def test_a_route_that_no_list_names_is_closed_to_a_read_only_key(gateway, project):
    with gateway.http(gateway.keys.create(project, "reader")) as http:
        assert http.get("/api/added-later").json()["error"]["code"] == "read_only_key"


def test_the_command_makes_a_read_only_key(gateway, cli, project):
    assert gateway.keys.find(cli("keys", "create", "--read-only").stdout.strip()).role == "reader"
    assert "either" in cli("keys", "create", "--read-only", "--operator", check=False).stderr
    assert len(gateway.keys.all(project)) == 1


@pytest.fixture
def agents_chat(gateway, project):
    return Tembory(gateway.url, api_key=gateway.keys.create(project)).conversation("test-chat")


@pytest.mark.parametrize("denied", [False, True])
@pytest.mark.parametrize("policy", [ToolPolicy(), ToolPolicy(approval=True, shadow=True)])
def test_an_agent_key_cannot_pass_a_waiting_action_by_changing_its_policy(
    agents_chat, tembory, policy, denied
):
    waiting = agents_chat.guard.claim("pay", {"order": 12}, policy=ToolPolicy(approval=True)).action
    if denied:
        waiting = tembory.store.decide(waiting.id, "denied", "operator")
    assert not may_run(agents_chat, "pay", policy=policy, force=True)
    assert tembory.store.actions() == [waiting]


def test_an_agent_key_cannot_outwait_an_approval(agents_chat, tembory):
    agents_chat.guard.claim("pay", {"order": 12}, policy=ToolPolicy(approval=True, approval_seconds=0.01))
    eventually(lambda: tembory.actions("lapsed"))
    assert not may_run(agents_chat, "pay")


def may_run(chat, tool, **options):
    try:
        return chat.guard.claim(tool, {"order": 12}, **options).status == "claimed"
    except AccessDenied as error:
        return error.code != "approval_required"


def test_an_approval_in_the_gateways_policy_binds_a_client_that_lacks_it(agents_chat, agent):
    assert not may_run(agents_chat, "refund")
    forced = agent.post("/api/claims", json=CHAT | {"tool": "refund", "force": True})
    assert forced.json()["status"] == "needs_approval"


def test_a_call_that_only_the_gateway_holds_back_runs_once_after_its_approval(agents_chat, tembory):
    assert not may_run(agents_chat, "refund")
    [waiting] = tembory.actions("needs_approval")
    tembory.approve(waiting.id)

    assert agents_chat.guard.run("refund", {"order": 12}, lambda claim: "F-1").status == "ran"
    assert not may_run(agents_chat, "refund", force=True)
    assert not may_run(agents_chat, "refund", policy=ToolPolicy(shadow=True))


def test_policies_can_differ_per_project(database_url, project):
    own = {project: {"policies": {"refund": {}, "voucher": {"approval": True}}}}
    with serving(database_url, policies=POLICIES, projects=own) as running:

        def statuses(project):
            with running.http(running.keys.create(project)) as http:
                asked = [
                    http.post("/api/claims", json=CHAT | {"tool": tool}) for tool in ("refund", "voucher")
                ]
            return [response.json()["status"] for response in asked]

        assert statuses(project) == ["claimed", "needs_approval"]
        assert statuses(f"{project}-2") == ["needs_approval", "claimed"]
    assert Tembory(projects=own).conversation("direct").guard.claim("voucher", {}).status == "needs_approval"
