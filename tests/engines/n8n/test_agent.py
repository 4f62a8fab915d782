"""Loading an agent, what it is given, and what leaves it."""

import json
import pickle
from base64 import b64encode

import pytest

from tembory_nodes import run_node, stream_node
from tembory_nodes.contract.errors import InvalidInput, NotFound
from tembory_nodes.engines.n8n import n8n_agent, support
from tembory_nodes.testing import Call, Reply, ScriptedModel
from tests.engines.n8n.support import (
    booking,
    credentials_for,
    error,
    export,
    memory,
    model,
    node,
    output,
    run,
    told,
)

MAIL = node("Send Mail", "n8n-nodes-base.gmailTool", 2.1, sendTo="={{ $fromAI('to') }}")
PNG = "iVBORw0KGgoAAAANSUhEUg=="


def prompt(scripted):
    return scripted.requests[-1].messages[-1]["content"]


@pytest.mark.parametrize("wrap", [lambda one: one, lambda one: [one], lambda one: {"workflow": one}])
@pytest.mark.parametrize("encoding", [None, "utf-8-sig", "utf-16"])
def test_an_export_loads_as_json_or_as_a_file(wrap, encoding, tmp_path):
    given = wrap(export())
    if encoding:
        (tmp_path / "a.json").write_text(json.dumps(given, indent=1), encoding, newline="\r\n")
    agent = pickle.loads(pickle.dumps(n8n_agent(tmp_path / "a.json" if encoding else given)))
    with ScriptedModel(["Hello."]) as scripted:
        outlets = run_node(agent, items=[{"chatInput": "Hi"}], credentials=credentials_for(scripted))
    assert outlets["default"] == [{"json": {"output": "Hello."}, "pairedItem": {"item": 0}}]


@pytest.mark.parametrize(
    ("given", "name", "words"),
    [
        (export(), "Agnet", "Use one of: 'Agent'"),
        ([export(), export(id="other")], "Agent", "Export one alone"),
        (export(node("Second", "agent", 2)), None, "Name one of: 'Agent', 'Second'"),
        (export(fields={"disabled": True}), None, "no AI Agent that is switched on"),
        ({"a": 1}, None, "no `nodes`"),
        ("no-such-file.json", None, "no-such-file.json"),
    ],
)
def test_a_wrong_export_or_name_says_what_to_do(given, name, words):
    with pytest.raises((InvalidInput, NotFound), match=words):
        n8n_agent(given, name)


def test_all_that_is_missing_is_named_at_once():
    helper = node("Helper", "agentTool", 3, text="={{ $fromAI('task') }}")
    with pytest.raises(InvalidInput) as raised:
        n8n_agent(
            export(
                MAIL,
                helper,
                node("Bedrock", "lmChatAwsBedrock", on="Helper"),
                node("List", "outputParserItemList"),
                hasOutputParser=True,
            )
        )
    assert (raised.value.code, sorted(raised.value.facts["missing"])) == (
        "missing_binding",
        ["Bedrock", "List", "Send Mail"],
    )


def test_a_missing_extra_is_named_only_where_it_is_needed(monkeypatch):
    monkeypatch.setattr(support, "is_installed", lambda: False)
    n8n_agent(export(booking("http://127.0.0.1:9"), text="={{ $json.left.over() }}"))
    with pytest.raises(InvalidInput, match="'Agent': Its JavaScript needs the 'javascript' extra"):
        n8n_agent(export(promptType="define", text="={{ $json.text.trim() }}"))


def test_a_circle_of_sub_agents_is_refused():
    workflow = export(node("A", "agentTool", 3), model("Own", on="A"))
    workflow["connections"]["A"]["ai_tool"][0].append({"node": "A"})
    with pytest.raises(InvalidInput, match="among its own tools"):
        n8n_agent(workflow)


def test_missing_credentials_are_named_before_anything_runs(service):
    signed = {"authentication": "genericCredentialType", "genericAuthType": "httpHeaderAuth"}
    other = node("Own", "lmChatOllama", on="Helper")
    workflow = export(
        booking(service.url, credentials={"httpHeaderAuth": "Shop key"}, **signed),
        node("Helper", "agentTool", 3),
        other,
    )
    with ScriptedModel([]) as scripted:
        failure = error(workflow, scripted)
    assert (failure["code"], sorted(failure["missing"]), scripted.requests) == (
        "missing_credential",
        ["Shop key", "ollamaApi"],
        [],
    )


@pytest.mark.parametrize(
    ("version", "parameters", "item", "system"),
    [
        (1, {}, {"input": "Hi"}, True),
        (1.1, {}, {"chat_input": "Hi"}, True),
        (1.8, {"text": "Left over"}, {"chatInput": "Hi"}, True),
        (1.9, {"promptType": "define", "text": "={{ $json.a }}"}, {"a": "Hi"}, False),
        (3, {"promptType": "guardrails"}, {"guardrailsInput": "Hi"}, False),
    ],
)
def test_the_prompt_comes_from_where_that_version_takes_it(version, parameters, item, system):
    with ScriptedModel(["Hello."]) as scripted:
        output(export(version=version, **parameters), scripted, item)
    assert [message["content"] for message in scripted.requests[0].messages] == [
        "You are a helpful assistant"
    ] * system + ["Hi"]


def test_a_value_from_an_item_is_never_evaluated():
    text = "={{ 1 + 1 }} ${user.name}"
    with ScriptedModel(["Hello."]) as scripted:
        output(export(options={"systemMessage": "={{ $json.chatInput }}"}), scripted, text)
    assert [message["content"] for message in scripted.requests[0].messages] == [text, text]


def test_a_failed_item_leaves_as_it_came_and_the_others_go_on():
    with ScriptedModel(["Hello."]) as scripted:
        outlets = run(export(), scripted, {"text": "Hi"}, "Hi")
    [failed] = outlets["error"]
    assert (failed["json"]["text"], failed["json"]["error"]["code"]) == ("Hi", "empty_prompt")
    assert "$json.chatInput" in failed["json"]["error"]["message"]
    assert outlets["default"][0]["pairedItem"] == {"item": 1}


def test_the_input_stands_for_the_node_before_the_agent_and_others_must_be_passed():
    steps = (
        node("Check", "n8n-nodes-base.if"),
        node("Edit", "n8n-nodes-base.set", on="Check"),
        node("Hook", "n8n-nodes-base.webhook", on="Edit"),
    )
    near = export(*steps, promptType="define", text="={{ $('Edit').item.json.n }}")
    far = export(*steps, promptType="define", text="={{ $('Hook').item.json.n }}")
    with ScriptedModel(lambda request: request.messages[-1]["content"]) as scripted:
        assert output(near, scripted, {"n": 1}, {"n": 2}) == "2"
        assert error(far, scripted, {"n": 1})["missing"] == ["Hook"]
        assert output(far, scripted, {"n": 1}, host={"upstream": {"Hook": [{"n": 9}]}}) == "9"


def test_the_time_zone_is_the_workflows_or_else_the_hosts():
    workflow = export(promptType="define", text="={{ $now.zoneName }}")
    with ScriptedModel(lambda request: request.messages[-1]["content"]) as scripted:
        assert output(workflow, scripted, timezone="Asia/Tokyo") == "Asia/Tokyo"
        assert (
            output(workflow | {"settings": {"timezone": "Europe/Oslo"}}, scripted, timezone="Asia/Tokyo")
            == "Europe/Oslo"
        )
    with pytest.raises(InvalidInput, match="Asia/Tokyo"):
        n8n_agent(workflow, timezone="Asia/Tokio")


def test_images_and_text_files_reach_the_model_unless_turned_off():
    files = {
        "a": {"data": PNG, "mimeType": "image/png"},
        "b": {"data": b64encode(b"Order 17").decode(), "mimeType": "text/plain", "fileName": "note.txt"},
        "c": {"data": "AAAA", "mimeType": "audio/ogg"},
    }
    item = {"json": {"chatInput": "Look"}, "binary": files}
    with ScriptedModel(["Seen.", "Not seen."]) as scripted:
        assert "binary" not in run(export(), scripted, item)["default"][0]
        assert (PNG in json.dumps(prompt(scripted)), "Order 17" in json.dumps(prompt(scripted))) == (
            True,
            True,
        )
        output(export(options={"passthroughBinaryImages": False}), scripted, item)
    assert prompt(scripted) == "Look"


def test_an_agent_that_acts_and_says_nothing_has_an_empty_output(service, project):
    with ScriptedModel([Call("Book", {"slot": "9"}), ""]) as scripted:
        assert output(export(booking(service.url), memory()), scripted) == ""


def test_execute_once_takes_only_the_first_item():
    with ScriptedModel(["Hello."]) as scripted:
        outlets = run(export(fields={"executeOnce": True}), scripted, "Hi", "Ho")
    assert (len(outlets["default"]), outlets["error"]) == (1, [])


def test_the_hosts_limit_on_rounds_holds(monkeypatch):
    monkeypatch.setenv("TEMBORY_MAX_TOOL_ROUNDS", "2")
    with ScriptedModel(lambda request: Call("Think")) as scripted:
        failure = error(export(node("Think", "toolThink", 1.1), options={"maxIterations": 50}), scripted)
    assert (failure["limit"], len(told(scripted))) == ("max_tool_rounds", 2)


def test_a_stream_has_the_text_and_the_tools(service, project):
    with ScriptedModel([Reply("One moment.", [Call("Book", {"slot": "9"})]), "You are booked."]) as scripted:
        agent = n8n_agent(export(booking(service.url), memory()))
        *events, done = stream_node(
            agent, items=[{"sessionId": "a", "chatInput": "Book"}], credentials=credentials_for(scripted)
        )
    assert "".join(event.get("text", "|") for event in events) == "One moment.||You are booked."
    assert done["outlets"]["default"][0]["json"] == {"output": "You are booked."}


def test_the_command_runs_an_agent_with_a_function_and_fails_with_its_item(cli, tmp_path, project):
    (tmp_path / "export.json").write_text(
        json.dumps(export(MAIL, promptType="define", text="={{ $json.text }}"))
    )
    (tmp_path / "mail.py").write_text("def send(to):\n    return f'Sent to {to}.'\n")
    command = (
        "run",
        "export.json",
        "--agent",
        "Agent",
        "--credentials",
        "keys.json",
        "--tool",
        "Send Mail=mail.py:send",
    )
    with ScriptedModel([Call("Send_Mail", {"to": "desk"}), "It is sent."]) as scripted:
        (tmp_path / "keys.json").write_text(json.dumps(credentials_for(scripted)))
        done = cli(*command, "--input", '[{"text": "Mail it"}, {}]', "--json", cwd=tmp_path, check=False)
    printed = json.loads(done.stdout)
    assert printed["nodes"]["Agent"]["default"][0]["json"] == {"output": "It is sent."}
    assert (done.returncode, printed["error"]["code"], told(scripted)) == (
        1,
        "empty_prompt",
        ['[{"response":"Sent to desk."}]'],
    )
    assert "--agent" in cli("run", "export.json", cwd=tmp_path, check=False).stderr


def test_a_steps_log_has_what_the_model_said_with_its_call():
    workflow = export(node("Think", "toolThink", 1.1), version=2, options={"returnIntermediateSteps": True})
    with ScriptedModel([Reply("One moment.", [Call("Think", {"input": "a"})]), "Done."]) as scripted:
        [step] = run(workflow, scripted)["default"][0]["json"]["intermediateSteps"]
    assert step["action"]["log"] == 'Invoking "Think" with {"input":"a"}\nOne moment.'


def test_agent_3_tells_the_model_of_a_mistyped_argument_to_code():
    schema = {"specifyInputSchema": True, "jsonSchemaExample": '{"n": 1}'}
    with ScriptedModel([Call("Add", {"n": "1"}), "Done."]) as scripted:
        output(export(node("Add", "toolCode", 1.3, jsCode="return query.n + 1", **schema)), scripted)
    assert told(scripted)[0].startswith('[{"error":"Invalid arguments for Add: $.n')


@pytest.mark.parametrize(("version", "path"), [(2.2, "/orders/own"), (3.1, "/orders/A-1")])
def test_under_agent_3_a_tool_finds_its_arguments_in_the_item(version, path, service, project):
    workflow = export(booking(f"={service.url}/orders/{{{{ $json.slot }}}}"), version=version)
    with ScriptedModel(
        [Call("Book", {"slot": "A-1", "chatInput": "x"}), Call("Book", {"slot": "../admin"}), "Done."]
    ) as scripted:
        output(workflow, scripted, {"chatInput": "Hi", "slot": "own"})
    assert {request["path"] for request in service.requests} == {path}


def test_a_variable_that_is_not_passed_is_named_before_anything_runs(service):
    with ScriptedModel([]) as scripted:
        body = {"shop": "={{ $vars.shop }}", "lang": "={{ $vars.lang || 'en' }}"}
        assert error(export(booking(service.url, body=body)), scripted)["missing"] == ["shop"]
