import pytest

from tembory_nodes.n8n.kinds import infer_kind
from tembory_nodes.n8n.workflow import Workflow
from tests.audit.exports import BASE, export, mail, node

FROM_MODEL = "={{ $fromAI('x') }}"


def kind_of(tool, **parts):
    return infer_kind(Workflow(export(tool, **parts)), tool["name"]).kind


def cases(reads, actions):
    return [*(("read", each) for each in reads), *(("action", each) for each in actions)]


@pytest.mark.parametrize(
    ("kind", "case"),
    cases(
        [
            ("gmailTool", {"resource": "label"}),
            ("googleDriveTool", {"resource": "fileFolder"}),
            ("googleCalendarTool", {"resource": "calendar"}),
            ("hunterTool", {"domain": "example.com"}),
            ("slackTool", {"resource": "channel", "operation": "history"}),
            ("mongoDbTool", {"operation": "aggregate", "query": '[{"$match": {}}]'}),
            ("graphqlTool", {"query": "query { orders { id } }"}),
        ],
        [
            ("googleSheetsTool", {"resource": "spreadsheet"}),
            ("googleSheetsTool", {"resource": FROM_MODEL}),
            ("googleSheetsTool", {"operation": FROM_MODEL}),
            ("googleSheetsTool", {"operation": ["read"]}),
            ("discordTool", {"resource": "member"}),
            ("rocketchatTool", {"operation": "read"}),
            ("theHiveProjectTool", {"operation": "status"}),
            ("redisTool", {"operation": "pop"}),
            ("mongoDbTool", {"operation": "aggregate", "query": '[{"$out": "copy"}]'}),
            ("mongoDbTool", {"operation": "aggregate", "query": FROM_MODEL}),
            ("graphqlTool", {"query": "mutation { cancel }"}),
            ("graphqlTool", {"query": FROM_MODEL}),
        ],
    ),
)
def test_an_apps_operation_or_its_resources_default_decides(kind, case):
    assert kind_of(node("Tool", BASE + case[0], case[1], 4)) == kind


@pytest.mark.parametrize(
    ("kind", "query"),
    cases(
        [
            "WITH open AS (SELECT id FROM orders) SELECT count(*) FROM open -- no update",
            "SELECT last_update FROM log WHERE verb = 'delete' AND id IN (1, 2);",
            "=SELECT * FROM t WHERE a = {{ $fromAI('a') }} AND b ILIKE '%{{ $fromAI('b') }}%'",
            "SELECT * FROM t LIMIT {{ $fromAI('most') }}",
        ],
        [
            "WITH gone AS (DELETE FROM orders RETURNING id) SELECT * FROM gone",
            "SELECT * FROM book_slot($1)",
            'SELECT * FROM "book_slot"($1)',
            "SELECT * INTO copy FROM t",
            "SELECT nextval('s') FROM t",
            "SELECT 'a\\''; DROP TABLE t; --'",
            "SELECT 1 FROM t; VACUUM",
            "SELECT * FROM t {{ $fromAI('rest') }}",
            FROM_MODEL,
            "",
        ],
    ),
)
def test_sql_reads_only_if_all_of_it_does(kind, query):
    assert kind_of(node("Tool", f"{BASE}postgresTool", {"operation": "executeQuery", "query": query})) == kind


@pytest.mark.parametrize(
    ("kind", "parameters"),
    cases(
        [
            {"url": "https://api.test/archive/2026/updates"},
            {"url": "https://api.test/getRefund", "name": "Order Book Depth"},
            {"url": "https://n8n.test/webhook/stock", "name": "Get Stock"},
            {"url": "https://api.tavily.com/search", "method": "POST"},
            {"url": "=https://api.notion.com/v1/databases/{{ $json.id }}/query", "method": "POST"},
            {"url": "https://api.test/graphql", "method": "POST", "jsonBody": '{"query": "query { a }"}'},
        ],
        [
            {"url": "https://n8n.test/webhook/lead"},
            {"url": "https://api.telegram.org/bot1/sendMessage?text=a"},
            {"url": "={{ `https://api.test/orders/${$fromAI('id')}/delete` }}"},
            {"url": "https://api.test/api.php?action=add_user"},
            {
                "url": "https://api.test/x",
                "queryParameters": {"parameters": [{"name": "op", "value": "delete"}]},
            },
            {"url": "https://api.test/x", "name": "Book Table"},
            {"url": "https://api.test/x", "toolDescription": "Use this tool to send a text."},
            {"url": "https://api.test/x", "method": FROM_MODEL},
            {"url": "https://db.test/query", "method": "POST"},
            {"url": "https://n8n.test/webhook/search", "method": "POST"},
            {"url": "https://api.test/save/search", "method": "POST"},
            {"url": "https://api.test/graphql", "method": "POST", "jsonBody": FROM_MODEL},
        ],
    ),
)
def test_a_request_is_judged_by_more_than_its_method(kind, parameters):
    assert kind_of(node(parameters.get("name", "Tool"), f"{BASE}httpRequestTool", parameters)) == kind


@pytest.mark.parametrize(
    ("kind", "tool"),
    cases(
        [
            node("Price", "toolCode", {"jsCode": "// no fetch(\nreturn /\\d+/.exec(query)[0] * 2"}),
            node("Price", "toolCode", {"language": "python", "pythonCode": "import math\nreturn math.pi"}),
            node(
                "Docs", "mcpClientTool", {"include": "selected", "includeTools": ["get_page", "web_search"]}
            ),
            node(
                "Web", "n8n-nodes-mcp.mcpClientTool", {"operation": "executeTool", "toolName": "list_pages"}
            ),
            node("Web", "@tavily/n8n-nodes-tavily.tavilyTool", {"query": FROM_MODEL}),
        ],
        [
            node("Price", "toolCode", {"jsCode": "return await this.helpers.httpRequest({})"}),
            node("Price", "toolCode", {"jsCode": "return $getWorkflowStaticData('global').n++"}),
            node("Price", "toolCode", {"language": "python", "pythonCode": "import requests"}),
            node("Book Seat", "toolCode", {"jsCode": "return 'BK-1'"}),
            node(
                "Docs", "mcpClientTool", {"include": "selected", "includeTools": ["get_page", "close_list"]}
            ),
            node("Docs", "mcpClientTool", {"include": "except", "includeTools": ["get_page"]}),
            node("Web", "n8n-nodes-mcp.mcpClientTool", {"operation": "executeTool", "toolName": FROM_MODEL}),
            node("Web", "n8n-nodes-other.googleSheetsTool", {"sheet": "a"}),
            node("Web", "n8n-nodes-other.crmTool", {"operation": "getOrCreate"}),
            node("Notes", "vectorStoreQdrant", {"mode": "insert"}),
            node("Get Order", "toolWorkflow", {"workflowId": {"value": "another"}}),
        ],
    ),
)
def test_code_mcp_and_community_tools(kind, tool):
    assert kind_of(tool) == kind


@pytest.mark.parametrize(("kind", "operation"), [("read", "getAll"), ("action", "send")])
def test_a_sub_workflow_in_the_same_export_is_followed(kind, operation):
    tool = node("Inbox", "toolWorkflow", {"workflowId": {"value": "={{ $workflow.id }}"}})
    steps = [
        node("Called", f"{BASE}executeWorkflowTrigger"),
        node("Step", f"{BASE}gmail", {"operation": operation}),
    ]
    assert kind_of(tool, others=steps, links=[("Called", "Step", "main")]) == kind


@pytest.mark.parametrize(("kind", "disabled"), [("read", True), ("action", False)])
def test_agents_in_a_circle_act_if_any_of_their_tools_does(kind, disabled):
    links = [("B", "A", "ai_tool"), ("A", "B", "ai_tool"), ("Send Mail", "B", "ai_tool")]
    others = [node("B", "agentTool"), mail(disabled=disabled)]
    assert kind_of(node("A", "agentTool"), others=others, links=links) == kind


@pytest.mark.parametrize(("kind", "name"), [("read", "Get Rows"), ("action", "Leads")])
def test_no_default_is_trusted_in_a_template_without_parameters(kind, name):
    stripped = export(node(name, f"{BASE}googleSheetsTool"))
    stripped["nodes"][0]["parameters"] = {}
    assert infer_kind(Workflow(stripped), name).kind == kind


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        *(
            (name, {"url": "https://a.test/x"})
            for name in ("Termin buchen", "Réserver", "预约", "Записать клиента")
        ),
        *(
            ("Device", {"url": f"https://a.test/{end}"})
            for end in ("0?turn=on", "cm?cmnd=Power", "x.php?phone=1&text=Hi")
        ),
        (
            "Thing",
            {
                "url": "https://a.test/x",
                "headerParameters": {"parameters": [{"name": "X-HTTP-Method-Override"}]},
            },
        ),
    ],
)
def test_a_get_that_acts_in_another_language_or_by_its_query_is_no_read(name, parameters):
    workflow = Workflow(
        {"nodes": [{"name": name, "type": "n8n-nodes-base.httpRequestTool", "parameters": parameters}]}
    )
    assert infer_kind(workflow, name).kind == "action"
