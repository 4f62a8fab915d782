import copy
import json
import tomllib

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from tembory_nodes.audit.findings import RULES
from tembory_nodes.audit.workflows import audit_workflow
from tembory_nodes.contract.settings import Settings
from tembory_nodes.n8n.shapes import leaves
from tembory_nodes.n8n.workflow import Workflow
from tembory_nodes.replay.policies import read_policy_file
from tests.audit.exports import BASE, SHOP, export, mail, memory, node
from tests.replay.recordings import BOOKING
from tests.replay.test_api import KEY, Executions
from tests.support import http_server

DESK = export(mail(), memory("demo"))
TEXT = json.dumps(DESK, indent=2)
MCP = node("Shop (live)", "mcpClientTool", {"include": "selected", "includeTools": ["get_cart", "add_item"]})


def test_the_json_report(audit):
    parts = {
        "others": [mail(), node("Off", "agent", disabled=True)],
        "links": [("Send Mail", "Helper", "ai_tool")],
    }
    report = audit(export(node("Helper", "agentTool"), memory("demo"), mail("Spare", disabled=True), **parts))
    [workflow], [] = report["workflows"], report["skipped"]
    [agent] = workflow["agents"]
    assert (workflow["path"], agent["name"], agent["runs_here"]) == ("export.json", "Agent", False)
    assert agent["missing"] == ["Helper", "Send Mail"]
    lacks = {each["code"]: each["message"] for each in workflow["findings"]}
    assert ("No chat model" in lacks["cannot_run"], "gmailTool" in lacks["needs_function"]) == (True, True)
    assert [(tool["node"], tool["name"], tool["kind"], tool["sub_agent"]) for tool in agent["tools"]] == [
        ("Helper", "Helper", "action", None),
        ("Send Mail", "Send_Mail", "action", "Helper"),
    ]
    worst = workflow["findings"][0]
    assert (worst["code"], worst["node"], "$json.sessionId" in worst["message"]) == (
        "fixed_key",
        "Memory",
        True,
    )


def test_the_manual_shows_the_examples_report_and_every_code(run):
    manual = (SHOP.parents[2] / "docs/audit.md").read_text("utf-8")
    summary, worst, *_ = run(SHOP).output.split("\n\n")
    assert f"{summary}\n\n{worst}" in manual
    assert [code for code in RULES if f"`{code}`" not in manual] == []


def test_many_workflows_give_a_short_report_with_each_remedy_once(run, tmp_path):
    (tmp_path / "all.json").write_text(json.dumps([DESK] * 60))
    lines = run("all.json").output.splitlines()
    assert lines[1] == "All users share one conversation: 60 workflows."
    assert (len(lines) < 100, max(map(len, lines)) <= 80) == (True, True)
    assert sum("Use an expression" in line for line in lines) == 1


@pytest.mark.parametrize(
    "content",
    [
        {"nodes": DESK["nodes"], "connections": DESK["connections"], "pinData": {}},
        [DESK],
        {"data": [DESK], "nextCursor": None},
        {"workflow": {"name": "Desk", "nodes": [{"name": "n8n-nodes-base.set"}], "workflow": DESK}},
        {"data": [{"id": number, "workflowData": DESK, "data": {}} for number in range(3)]},
        DESK | {"nodes": json.dumps(DESK["nodes"]), "connections": json.dumps(DESK["connections"])},
        DESK | {"id": [], "name": None, "settings": 3, "data": [1], "workflow": "stray"},
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        f"Loading…\n```json\n{TEXT}\n```".encode("utf-8-sig"),
    ],
    ids=["clipboard", "list", "page", "template", "recordings", "database", "stray", "utf-16", "fenced"],
)
def test_every_form_of_an_export_gives_the_same_audit(content, audit):
    [workflow], [expected] = audit(content)["workflows"], audit(DESK)["workflows"]
    assert (workflow["agents"], workflow["findings"]) == (expected["agents"], expected["findings"])


def test_a_damaged_export_is_audited_as_far_as_it_goes(audit):
    broken = export(mail(), mail(), memory("demo"), links=[("Gone", "Agent", "ai_tool")])
    first, second = audit([broken, {"nodes": DESK["nodes"]}])["workflows"]
    assert [each["node"] for each in first["findings"] if each["code"] == "damaged"] == ["Send Mail", "Gone"]
    assert first["findings"][0]["code"] == "fixed_key"
    assert "no connections" in second["findings"][0]["message"]


def test_what_is_no_workflow_is_skipped_with_its_reason(run, tmp_path):
    files = {
        "a": "",
        "b": '{"nodes": [{"id": 1}], "edges": []}',
        "c": "[" * 5000,
        "d": f"[{TEXT}, {TEXT[:99]}",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    report = json.loads(run(".", "--json").output)
    assert [workflow["path"] for workflow in report["workflows"]] == ["d"]
    for entry, reason in zip(
        report["skipped"], ["empty", "not an n8n workflow", "nested", "cut off"], strict=True
    ):
        assert reason in entry["reason"]
    done = run("a", "--write-policy", "draft.toml")
    assert (done.status, "Nothing to audit" in done.error, (tmp_path / "draft.toml").exists()) == (
        1,
        True,
        False,
    )


RICH = json.loads(SHOP.read_text("utf-8"))
RICH["nodes"] += [
    MCP,
    node("Helper", "agentTool"),
    node("Rows", f"{BASE}postgresTool", {"operation": "select"}),
]
RICH["connections"] |= {
    name: {"ai_tool": [[{"node": "AI Agent"}]]} for name in (MCP["name"], "Helper", "Rows")
}
PLACES = sorted({path[:end] for path, _ in leaves(RICH) for end in range(1, len(path) + 1)}, key=str)
JUNK = [
    None,
    True,
    -1,
    float("nan"),
    10**400,
    "",
    "=",
    "={{ $fromAI(",
    "\ud800",
    "AI Agent",
    [],
    [[None]],
    {},
    {"a": []},
]


@seed(1)
@settings(max_examples=200)
@given(st.lists(st.tuples(st.sampled_from(PLACES), st.sampled_from(JUNK)), min_size=1, max_size=6))
def test_no_field_of_a_wrong_type_stops_the_audit(damage):
    fields = copy.deepcopy(RICH)
    for (*parents, last), junk in sorted(damage, key=lambda each: -len(each[0])):
        holder = fields
        for step in parents:
            holder = holder[step]
        holder[last] = copy.deepcopy(junk)
    report = audit_workflow("", Workflow(fields)).to_json()
    assert all(isinstance(each["node"], str) and each["message"] for each in report["findings"])


def test_an_exports_text_stays_text_and_its_secrets_stay_in_it(run, tmp_path):
    secret, odd = "hunter2hunter2", 'x"]\n[policies."*"]\x1b[2J[red]\ud800'
    tools = [
        node(
            "Ping", f"{BASE}httpRequestTool", {"url": f"https://a:{secret}@a.test/{secret}/send?k={secret}"}
        ),
        node("Rows", f"{BASE}postgresTool", {"operation": "executeQuery", "query": f"SELECT {secret}()"}),
        node(odd, "toolCode", {"name": odd, "jsCode": f"return '{secret}'"}, 1.1),
        node("All", "toolCode", {"name": "*", "jsCode": "return 1"}, 1.1),
    ]
    (tmp_path / "odd.json").write_text(json.dumps(export(*tools, memory(secret)) | {"name": odd}))
    shown = run("odd.json", "--write-policy", "draft.toml").output + run("odd.json", "--json").output
    draft = (tmp_path / "draft.toml").read_text("utf-8")
    assert (secret in shown + draft, "\x1b" in shown + draft, "[red]" in shown) == (False, False, True)
    assert set(tomllib.loads(draft)["policies"]) == {"Ping", "Rows", odd.replace("\ud800", "\ufffd")}


def test_the_draft_has_each_tool_under_its_real_name_and_loads(audit, run, tmp_path, monkeypatch):
    tools = [mail("Mail (paid)"), node("Think", "toolThink", version=1), MCP, node("Hub", "mcpClientTool")]
    lookup = node("Mail  paid!", f"{BASE}gmailTool", {"operation": "getAll"})
    audit([export(*tools), export(lookup)], "--write-policy", "tembory.toml")
    monkeypatch.setenv("TEMBORY_CONFIG", "tembory.toml")
    policies = Settings.load().policies
    assert policies == read_policy_file(tmp_path / "tembory.toml")
    assert {name: (policy.kind, policy.similar) for name, policy in policies.items()} == {
        "Mail_paid_": ("action", "ask"),
        "thinking_tool": ("read", "run"),
        "Shop__live__get_cart": ("read", "run"),
        "Shop__live__add_item": ("action", "run"),
    }
    assert "may hold your edits" in run("export.json", "--write-policy", "tembory.toml").error


def test_a_recordings_workflow_is_audited(run):
    [workflow] = json.loads(run(BOOKING / "turn-1.json", "--json").output)["workflows"]
    kinds = {tool["name"]: tool["kind"] for tool in workflow["agents"][0]["tools"]}
    assert (kinds["Book_Appointment"], kinds["Check_Slots"]) == ("action", "read")


def test_all_pages_of_n8ns_api_are_audited(run, monkeypatch):
    monkeypatch.setenv("N8N_API_KEY", KEY)
    pages = {
        None: {"data": [DESK], "nextCursor": "b"},
        "b": {"data": [DESK | {"id": "w2"}], "nextCursor": None},
    }
    with http_server(Executions) as server:
        server.requests = []
        server.pages = {cursor: (200, json.dumps(page).encode()) for cursor, page in pages.items()}
        whole = run("--n8n", f"{server.url}/home/workflows", "--json")
        server.pages["b"] = (500, b"")
        broken = run("--n8n", server.url, "--json")
    assert [workflow["id"] for workflow in json.loads(whole.output)["workflows"]] == ["w1", "w2"]
    assert {path for path, _ in server.requests} == {"/api/v1/workflows"}
    assert (broken.status, broken.output, "HTTP 500" in broken.error) == (1, "", True)
