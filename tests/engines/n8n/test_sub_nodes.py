"""Models, parsers, MCP clients, and functions or plugins in the place of nodes."""

import json

import pytest

from tembory_nodes import Claim, Tool, ToolPolicy, hookimpl
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.engines.n8n import SubNode, n8n_agent
from tembory_nodes.plugins.registry import registry
from tembory_nodes.testing import Call, Reply, ScriptedModel
from tests.engines.n8n.support import error, export, model, node, output, told

FINAL = "format_final_json_response"
MAIL = node(
    "Send Mail",
    "n8n-nodes-base.gmailTool",
    2.1,
    credentials={"gmailOAuth2": "Gmail"},
    sendTo="={{ $json.sessionId }}@example.org",
    message="={{ $fromAI('text', 'What to write') }}",
)
SEND = Call("Send_Mail", {"text": "Hello"})
SAMPLING = {"temperature": 0.3, "topP": 0.9}


@pytest.mark.parametrize(
    ("chat_model", "field", "path", "header", "sent"),
    [
        (
            ("lmChatOpenAi", 1.3, {"options": {"maxTokens": 50}}),
            "url",
            "/v1/responses",
            "authorization",
            {"model": "gpt-5-mini", "max_output_tokens": 50},
        ),
        (
            (
                "lmChatOpenAi",
                1,
                {"model": "m", "options": {"maxTokens": -1, "responseFormat": "json_object", **SAMPLING}},
            ),
            "url",
            "/v1/chat/completions",
            "authorization",
            {
                "max_tokens": None,
                "top_p": 0.9,
                "temperature": 0.3,
                "response_format": {"type": "json_object"},
            },
        ),
        (
            ("lmChatAnthropic", 1.3, {"options": {"maxTokensToSample": 2000, "thinking": True, "topK": -1}}),
            "url",
            "/v1/messages",
            "x-api-key",
            {"max_tokens": 2000, "top_k": None, "thinking": {"type": "enabled", "budget_tokens": 1024}},
        ),
        (
            ("lmChatGoogleGemini", 1, {"modelName": "models/gemini-2.5-pro"}),
            "host",
            "/v1beta/openai/chat/completions",
            "authorization",
            {"model": "gemini-2.5-pro"},
        ),
        (
            ("lmChatAzureOpenAi", 1, {"model": "={{ $json.sessionId }}"}),
            "endpoint",
            "/openai/v1/chat/completions",
            "api-key",
            {"model": "7001"},
        ),
        (
            ("lmChatOllama", 1, {"options": {"numPredict": 9}}),
            "baseUrl",
            "/v1/chat/completions",
            "authorization",
            {"model": "llama3.2", "max_tokens": 9},
        ),
        (
            ("lmChatOpenRouter", 1, {}),
            "url",
            "/v1/chat/completions",
            "authorization",
            {"model": "openai/gpt-4.1-mini"},
        ),
        (
            ("lmChatMistralCloud", 1, {"options": {"safeMode": True}}),
            "url",
            "/v1/chat/completions",
            "authorization",
            {"safe_prompt": True},
        ),
    ],
)
def test_a_model_node_keeps_its_api_its_name_and_its_options(chat_model, field, path, header, sent):
    type, version, parameters = chat_model
    kind = {"lmChatGoogleGemini": "googlePalmApi"}.get(type) or f"{type[6].lower()}{type[7:]}Api"
    workflow = export(node("Model", type, version, credentials={kind: "Own"}, **parameters))
    with ScriptedModel(["Hello."]) as scripted:
        url = scripted.url if field == "url" else scripted.url.removesuffix("/v1")
        assert output(workflow, scripted, credentials={"Own": {"apiKey": "own-key", field: url}}) == "Hello."
    [request] = scripted.requests
    assert (request.path, request.headers[header].split()[-1]) == (path, "own-key")
    assert {name: request.body.get(name) for name in sent} == sent


def test_a_key_goes_to_the_exports_address_only_if_the_host_agrees(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-of-the-machine")
    key = {"credentials": {"OpenAI": {"apiKey": "own-key"}}}
    with ScriptedModel(["Hello."] * 2) as scripted:
        written, item = (
            export(model(options={"baseURL": scripted.url})),
            {"chatInput": "Hi", "url": scripted.url},
        )
        computed = export(model(options={"baseURL": "={{ $json.url }}"}))
        template = export(node("Model", "lmChatOpenAi", 1.3, options={"baseURL": scripted.url}))
        assert error(template, scripted)["missing"] == ["openAiApi"]
        assert error(computed, scripted, item, **key)["code"] == "access_denied"
        assert "allowed" in error(written, scripted, allowed_hosts=["shop.test"], **key)["message"]
        assert scripted.requests == []
        assert output(written, scripted, **key) == output(
            computed, scripted, item, allowed_hosts=["127.0.0.1"], **key
        )


def test_the_fallback_model_answers_when_the_first_fails():
    workflow = export(
        model("Second", model="second", index=1), model("First", model="first"), needsFallback=True
    )
    with ScriptedModel([Reply(status=400), "Hello."]) as scripted:
        assert output(workflow, scripted) == "Hello."
    assert [request.body["model"] for request in scripted.requests] == ["first", "second"]


def parser(version=1.3, **parameters):
    return node(
        "Parser", "outputParserStructured", version, **{"jsonSchemaExample": '{"score": 1}'} | parameters
    )


@pytest.mark.parametrize(
    "reply",
    [
        Call(FINAL, {"output": {"score": 8, "unasked": True}}),
        Call(FINAL, {"score": 8}),
        Reply(calls=[Call("Unknown"), Call(FINAL, {"output": {"score": 8}})]),
        '{"score": 8}',
        'Here it is:\n```json\n{"output": {"score": 8}}\n```',
    ],
)
@pytest.mark.parametrize("version", [1.2, 1.3])
def test_a_parser_takes_each_form_of_a_fitting_answer(reply, version):
    with ScriptedModel([reply]) as scripted:
        assert output(export(parser(version), hasOutputParser=True), scripted) == {"score": 8}


def test_a_written_schema_gives_defaults_and_may_be_a_list():
    schema = {
        "type": "array",
        "items": {"type": "object", "properties": {"n": {"type": "number", "default": 1}}},
    }
    workflow = export(parser(schemaType="manual", inputSchema=json.dumps(schema)), hasOutputParser=True)
    with ScriptedModel(
        [Call(FINAL, {"output": [{}, {"n": 2}]}), Call(FINAL, {"output": [{"n": "2"}]})]
    ) as scripted:
        assert output(workflow, scripted) == [{"n": 1}, {"n": 2}]
        assert "$.output[0].n" in error(workflow, scripted)["message"]


def test_a_parser_that_the_agent_does_not_ask_for_is_not_used():
    with ScriptedModel(["Prose."]) as scripted:
        assert output(export(parser(jsonSchemaExample="{broken")), scripted) == "Prose."
    with pytest.raises(InvalidInput, match=r"'Parser': .* no valid JSON"):
        n8n_agent(export(parser(jsonSchemaExample="{broken"), hasOutputParser=True))


@pytest.mark.parametrize(
    "nodes",
    [
        [
            parser(autoFix=True, prompt="Mend {completion}: {error}"),
            model("Fixer", model="fixer", on="Parser"),
        ],
        [
            node("Fix", "outputParserAutofixing", options={"prompt": "Mend {completion}: {error}"}),
            parser(on="Fix"),
            model("Fixer", model="fixer", on="Fix"),
        ],
    ],
)
def test_the_fixing_model_gets_one_try(nodes):
    workflow = export(*nodes, hasOutputParser=True)
    with ScriptedModel(["Eight {error}", '{"output": {"score": 8}}', "Eight", "Still eight"]) as scripted:
        assert output(workflow, scripted) == {"score": 8}
        assert error(workflow, scripted)["code"] == "schema_mismatch"
    asked = scripted.requests[1]
    assert (asked.body["model"], asked.messages[0]["content"]) == (
        "fixer",
        "Mend Eight {error}: $: the reply holds no valid JSON",
    )


@pytest.mark.parametrize(
    ("version", "address", "path"), [(1, "sseEndpoint", "/sse"), (1.2, "endpointUrl", "/mcp")]
)
def test_an_mcp_client_offers_the_chosen_tools_under_n8ns_names(version, address, path, mcp_url, project):
    chosen = {
        "include": "selected",
        "includeTools": ["token", "stock.count"],
        address: mcp_url.replace("/mcp", path),
    }
    client = node(
        "My Shop",
        "mcpClientTool",
        version,
        authentication="bearerAuth",
        credentials={"httpBearerAuth": "Shop"},
        **chosen,
    )
    options = {"credentials": {"Shop": {"token": "plum-tree-77"}}}
    with ScriptedModel(
        [Reply(calls=[Call("My_Shop_stock_count", {"sku": "K1"}), Call("My_Shop_token")]), "Done."]
    ) as scripted:
        output(export(client, version=2), scripted, **options)
        assert "allowed" in error(export(client), scripted, allowed_hosts=["shop.test"], **options)["message"]
    assert [tool["function"]["name"] for tool in scripted.requests[0].body["tools"]] == [
        "My_Shop_stock_count",
        "My_Shop_token",
    ]
    assert told(scripted) == ["3 of K1", "Bearer [secret]"]


def test_a_bound_function_gets_the_arguments_and_runs_once(project):
    sent = []

    async def send(text: str, claim: Claim):
        sent.append((text, bool(claim.idempotency_key)))
        return {"id": "M-1"}

    with ScriptedModel([Call("Send_Mail", {"text": 5}), SEND, SEND, "Done."]) as scripted:
        output(export(MAIL), scripted, tools={"Send Mail": send})
    wrong, first, second = told(scripted)
    assert (sent, first, "Invalid arguments" in wrong, "already done" in second) == (
        [("Hello", True)],
        '[{"id":"M-1"}]',
        True,
        True,
    )
    offered = scripted.requests[0].body["tools"][0]["function"]["parameters"]["properties"]
    assert offered == {"text": {"type": "string", "description": "What to write"}}


def test_a_bound_function_may_take_the_node_and_have_a_policy(project):
    nodes = []

    def send(node: SubNode):
        nodes.append(node)

    tools = {"Send Mail": Tool(send, policy=ToolPolicy(kind="read"))}
    with ScriptedModel([SEND, SEND, "Done."]) as scripted:
        output(export(MAIL), scripted, tools=tools, credentials={"Gmail": {"accessToken": "plum"}})
    assert [node.parameters for node in nodes] == [{"sendTo": "7001@example.org", "message": "Hello"}] * 2
    assert nodes[0].credentials == {"gmailOAuth2": {"accessToken": "plum"}}


def test_a_function_in_the_place_of_an_mcp_client_is_offered_by_its_signature(project):
    def count(sku: str) -> int:
        """Count the stock."""
        return 3

    with ScriptedModel([Call("Shop", {"sku": "K1"}), "Done."]) as scripted:
        output(export(node("Shop", "mcpClientTool", 1.2), version=2), scripted, tools={"Shop": count})
    assert (told(scripted), scripted.requests[0].body["tools"][0]["function"]["description"]) == (
        ["3"],
        "Count the stock.",
    )


@pytest.mark.parametrize(
    ("tools", "words"),
    [
        ({"Send_Mail": print}, "Did you mean 'Send Mail'"),
        ({"Send Mail": lambda body: None}, "needs `body`, and the model sends text"),
        ({"Send Mail": lambda: None}, "no parameter `text`"),
        ({"Send Mail": "mail.py:send"}, "not a str"),
    ],
)
def test_a_binding_that_cannot_work_is_refused_at_once(tools, words):
    with pytest.raises(InvalidInput, match=words):
        n8n_agent(export(MAIL), tools=tools)


def test_a_plugin_adds_a_tool_a_model_a_memory_and_a_parser(tembory):
    with ScriptedModel([SEND, '{"sent": true}']) as scripted:
        types = {
            "n8n-nodes-base.gmailTool": lambda node: f"Sent to {node.parameters['sendTo']}.",
            "acme.lmOwn": lambda node: scripted.preset(model=node.parameters["size"]),
            "acme.memoryOwn": lambda node: f"own:{node.parameters['who']}",
            "acme.outputParserOwn": lambda node: {"type": "object"},
        }
        own = (
            node("Model", "acme.lmOwn", size="big"),
            node("Memory", "acme.memoryOwn", who="={{ $json.sessionId }}"),
        )
        workflow = export(MAIL, *own, node("Parser", "acme.outputParserOwn"), version=2, hasOutputParser=True)
        registry().register(type("Acme", (), {"register_n8n_nodes": hookimpl(lambda self: types)})(), "acme")
        try:
            assert error(workflow, scripted)["missing"] == ["Gmail"]
            assert output(workflow, scripted, credentials={"Gmail": {}}) == {"sent": True}
        finally:
            registry().unregister("acme")
    assert (told(scripted), scripted.requests[0].body["model"]) == (["Sent to 7001@example.org."], "big")
    assert [each.id for each in tembory.conversations()] == ["own:7001"]


def test_a_credential_that_a_bound_function_misses_is_a_certain_failure(tembory):
    def send(node: SubNode):
        return node.credentials["gmailOAuth2"]

    with ScriptedModel([SEND, "Done."]) as scripted:
        output(export(MAIL), scripted, tools={"Send Mail": send})
    assert ("no gmailOAuth2 credential" in told(scripted)[0], tembory.actions()[0].status) == (True, "failed")


def test_an_mcp_tool_that_is_named_as_a_lookup_is_not_held(mcp_url, project):
    with ScriptedModel([Call("Shop_get_status"), Call("Shop_total")] * 2 + ["Done."]) as scripted:
        output(export(node("Shop", "mcpClientTool", 1.2, endpointUrl=mcp_url)), scripted)
    assert ["already done" in result for result in told(scripted)] == [False, False, False, True]
