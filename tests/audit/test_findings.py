import pytest

from tembory_nodes.audit.workflows import audit_workflow
from tembory_nodes.n8n.workflow import Workflow
from tests.audit.exports import BASE, export, mail, memory, node

LOOKUP = node("Stock", f"{BASE}httpRequestTool", {"url": "https://shop.test/stock"}, 4.2)
STEP = node("Step", f"{BASE}wait")


def found(fields, *codes):
    findings = audit_workflow("", Workflow(fields)).findings
    return [each for each in findings if each.code in codes]


def about_key(fields):
    return [each.code for each in found(fields, "fixed_key", "changing_key")]


def setter(value, name="Set", field="chat"):
    return node(name, f"{BASE}set", {"assignments": {"assignments": [{"name": field, "value": value}]}}, 3.4)


@pytest.mark.parametrize(
    "key",
    [
        "abc",
        "=abc",
        "={{ 'x' }}",
        "={{ 7 }}",
        "{{ $json.chat }}",
        "=bot-{{ $workflow.id }}",
        "={{ $today }}",
        "={{ $json.metadata.phone_number_id }}",
        "={{ $json.body.To }}",
        "={{ $runIndex }}",
    ],
)
def test_a_constant_key_is_found(key):
    assert about_key(export(memory(key))) == ["fixed_key"]


@pytest.mark.parametrize(
    "code",
    [
        "$now",
        "$json.chat + Date.now()",
        "Math.random().toString(36)",
        "$execution.id",
        "$json.event.ts",
        "$('Telegram').item.json.message.message_id",
        "$json.messages[0].id",
        "$json['body']['MessageSid']",
        "$json.chatInput || 'none'",
    ],
)
def test_a_key_that_changes_with_each_message_is_found(code):
    assert about_key(export(memory(f"={{{{ {code} }}}}"))) == ["changing_key"]


@pytest.mark.parametrize(
    "key",
    [
        "={{ $json.message.chat.id }}",
        "={{ $json.sessionId || $execution.id }}",
        "={{ $json.sessionId ?? 'default' }}",
        "={{ $json.chat }}-{{ $now.format('yyyy-MM-dd') }}",
        "={{ $json.message_id ? $json.chat : $json.user }}",
        "={{ $json.message.reply_to_message.message_id }}",
        "={{ `wa:${$json.from}` }}",
        "={{ $json.uuid }}",
        "={{ $fromAI('user') }}",
    ],
)
def test_a_key_that_may_name_the_user_is_left_alone(key):
    assert about_key(export(memory(key))) == []


@pytest.mark.parametrize("key", ["={{ $json.chat }}", "={{ $('Set').item.json.chat }}"])
@pytest.mark.parametrize(
    ("value", "codes"),
    [("demo", ["fixed_key"]), ("={{ $now }}", ["changing_key"]), ("={{ $json.from }}", [])],
)
def test_a_key_is_followed_to_the_set_node_that_gives_it(key, value, codes):
    links = [("Set", "Step", "main"), ("Step", "Agent", "main")]
    assert about_key(export(memory(key), others=[setter(value), STEP], links=links)) == codes


def test_a_branch_for_testing_or_a_circle_does_not_make_a_key_fixed():
    key = memory("={{ $json.chat }}")
    branches = [setter("demo"), setter("={{ $json.from }}", "Live")]
    links = [("Set", "Agent", "main"), ("Live", "Agent", "main")]
    assert about_key(export(key, others=branches, links=links)) == []
    assert (
        about_key(export(key, others=[STEP], links=[("Step", "Step", "main"), ("Step", "Agent", "main")]))
        == []
    )


def test_an_agent_behind_the_proxy_has_only_its_marker_checked():
    def codes(system):
        fields = export(mail(), system=system, retryOnFail=True)
        return [each.code for each in found(fields, "fixed_key", "retry_repeats", "acts", "proxy_ready")]

    assert codes("=Help. [conversation:{{ $json.messages[0].from }}]") == []
    assert codes("Help. [conversation:{{ $json.sessionId }}]") == ["fixed_key"]


@pytest.mark.parametrize(
    ("fields", "output", "step", "repeats"),
    [
        ({"retryOnFail": True}, 0, "splitInBatches", True),
        ({"onError": "continueErrorOutput"}, 1, "wait", True),
        ({"continueOnFail": True}, 0, "if", True),
        ({"onError": "continueErrorOutput"}, 0, "wait", False),
        ({"onError": "continueErrorOutput"}, 1, "splitInBatches", False),
        ({}, 0, "if", False),
    ],
)
def test_a_retry_counts_around_an_agent_that_acts(fields, output, step, repeats):
    loop = {
        "others": [node("Step", BASE + step)],
        "links": [("Agent", "Step", "main", output), ("Step", "Agent", "main")],
    }
    assert bool(found(export(mail(), **loop, **fields), "retry_repeats")) == repeats
    assert found(export(LOOKUP, **loop, **fields), "retry_repeats", "retry_may_repeat") == []


def test_a_retry_names_the_action_behind_a_sub_agent():
    parts = {"others": [mail()], "links": [("Send Mail", "Helper", "ai_tool")]}
    [finding] = found(export(node("Helper", "agentTool"), **parts, retryOnFail=True), "retry_repeats")
    assert (finding.node, "'Send Mail'" in finding.message) == ("Agent", True)


def test_a_fallback_agent_with_the_same_action_is_a_retry():
    links = [("Agent", "Spare", "main", 1), ("Send Mail", "Spare", "ai_tool")]
    fields = export(mail(), others=[node("Spare", "agent")], links=links, onError="continueErrorOutput")
    assert "'Spare' starts over" in found(fields, "retry_repeats")[0].message


def test_tools_that_act_are_told_from_those_that_may():
    fields = export(
        mail(retryOnFail=True), LOOKUP, node("Other", "toolWorkflow"), node("Hub", "mcpClientTool")
    )
    codes = ("tool_retry", "free_text", "acts", "may_act", "unnamed_tools")
    assert [(each.code, each.node) for each in found(fields, *codes)] == list(
        zip(codes, ["Send Mail"] * 3 + ["Other", "Hub"], strict=True)
    )


def test_names_that_n8n_makes_equal_are_found():
    [finding] = found(export(mail("Почта"), mail("Письмо")), "same_name")
    assert "'Письмо'" in finding.message


def test_what_memory_forgets_depends_on_the_agent():
    key = memory("={{ $json.chat }}")
    assert "no calls" in found(export(key, LOOKUP), "forgets_tools")[0].message
    assert "last round" in found(export(key, LOOKUP, version=3.1), "forgets_tools")[0].message
    assert found(export(key, node("Think", "toolThink")), "forgets_tools") == []
    assert found(export(node("Ours", "x.temboryAgentMemoryV2"), LOOKUP), "forgets_tools") == []


@pytest.mark.parametrize(
    ("model", "code", "step"),
    [
        ("lmChatOpenAi", "proxy_ready", "8765/v1. Turn off Use Responses API."),
        ("lmChatGoogleGemini", "proxy_ready", "--preset gemini`. The Host is"),
        ("lmChatOpenRouter", "proxy_by_swap", "--preset openrouter"),
        ("lmChatGroq", "proxy_by_swap", "--upstream https://api.groq.com"),
        ("lmChatMoonshot", "proxy_by_swap", "--upstream https://api.moonshot.ai"),
        ("lmChatNvidia", "proxy_by_swap", "--upstream https://integrate.api.nvidia.com"),
        ("lmChatAwsBedrock", "no_proxy", "lmChatAwsBedrock"),
    ],
)
def test_each_model_gets_its_own_steps(model, code, step):
    assert step in found(export(node("Model", model)), code)[0].message
