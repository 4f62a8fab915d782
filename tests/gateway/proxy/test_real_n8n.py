"""Drives the example workflow in a real n8n. To run it, set TEMBORY_TEST_N8N to the `n8n` command."""

import json
import math
import os
import re
import tomllib
from pathlib import Path
from uuid import uuid4

import pytest

from tembory_nodes.testing import Call, Reply, ScriptedModel
from tests.gateway.proxy.agents import is_streamed, results
from tests.gateway.proxy.live_n8n import running
from tests.gateway.proxy.six_turns import BOOKING, SIX_TURNS, SIX_TURNS_SCRIPT
from tests.gateway.serving import every_api, serving

COMMAND = os.environ.get("TEMBORY_TEST_N8N")
EXAMPLE = Path(__file__).parents[3] / "examples/n8n"
AGENT_VERSIONS = [1.9, 2.2, 3.1]
# Each node's type, version and parameters, and its credential's type, field for the address and further fields.
MODEL_NODES = {
    "anthropic": (
        ("lmChatAnthropic", 1.6, {"model": {"__rl": True, "mode": "id", "value": "claude-test"}}),
        ("anthropicApi", "url", {}),
    ),
    "gemini": (
        ("lmChatGoogleGemini", 1.2, {"modelName": "models/gemini-test"}),
        ("googlePalmApi", "host", {}),
    ),
    "azure": (
        ("lmChatAzureOpenAi", 1, {"model": "studio-chat"}),
        ("azureOpenAiApi", "endpoint", {"resourceName": "studio", "apiVersion": "2025-03-01-preview"}),
    ),
}

pytestmark = pytest.mark.skipif(not COMMAND, reason="set TEMBORY_TEST_N8N to the n8n command")


@pytest.fixture(scope="module")
def n8n(tmp_path_factory):
    with running(COMMAND, tmp_path_factory.mktemp("n8n")) as server:
        yield server


class Workshop:
    """The example workflow, imported and given a credential that points at the proxy."""

    def __init__(self, n8n, url, key):
        self.n8n, self.url, self.key = n8n, url, key
        self.workflow = json.loads((EXAMPLE / "booking-agent.json").read_text())
        self.nodes = {node["name"]: node for node in self.workflow["nodes"]}
        self.model, self.trigger = self.nodes["OpenAI Chat Model"], self.nodes["When chat message received"]
        self.use_credential("openAiApi", {"url": f"{url}/v1"})
        self.trigger["webhookId"] = str(uuid4())
        self.trigger["parameters"] |= {"public": True, "mode": "webhook"}
        self.agent = self.nodes["AI Agent"]["parameters"]

    def use_credential(self, kind, fields):
        self.credential = {"name": "Tembory", "type": kind, "data": {"apiKey": self.key} | fields}
        self.credential["id"] = self.n8n.editor("POST", "credentials", self.credential)["id"]
        self.model["credentials"] = {kind: {"id": self.credential["id"], "name": "Tembory"}}

    def use_model(self, api):
        if api not in MODEL_NODES:
            self.model["parameters"]["responsesApiEnabled"] = api == "responses"
            return
        (kind, version, parameters), (credential, address, further) = MODEL_NODES[api]
        self.model |= {"type": f"@n8n/n8n-nodes-langchain.{kind}", "typeVersion": version}
        self.model["parameters"] = parameters | {"options": {}}
        self.use_credential(credential, {address: self.url} | further)

    def attach(self, kind, version, port, parameters):
        node = {
            "id": str(uuid4()),
            "name": kind,
            "type": f"@n8n/n8n-nodes-langchain.{kind}",
            "position": [0, 400],
        }
        self.workflow["nodes"].append(node | {"typeVersion": version, "parameters": parameters})
        self.workflow["connections"][kind] = {port: [[{"node": "AI Agent", "type": port, "index": 0}]]}

    def use_agent(self, version):
        self.nodes["AI Agent"]["typeVersion"] = version
        self.model["parameters"]["responsesApiEnabled"] = version >= 3  # The earlier ones refuse it.

    def book_by_http(self, url):
        fields = [{"name": name, "value": f"={{{{ $fromAI('{name}') }}}}"} for name in BOOKING.arguments]
        request = {"method": "POST", "url": url, "sendBody": True, "bodyParameters": {"parameters": fields}}
        self.nodes["Book Appointment"] |= {
            "type": "n8n-nodes-base.httpRequestTool",
            "typeVersion": 4.2,
            "parameters": request | {"toolDescription": "Books a time.", "options": {"timeout": 3000}},
        }

    def publish(self):
        self.id = self.n8n.publish(self.workflow)

    def say(self, text, session="noor"):
        body = {"action": "sendMessage", "sessionId": session, "chatInput": text}
        response = self.n8n.trigger(f"{self.trigger['webhookId']}/chat", body)
        events = [json.loads(line) for line in response.text.splitlines()]
        return events[0].get("output") or "".join(event.get("content") or "" for event in events)

    def bookings(self, executions):
        runs = [one["data"]["resultData"]["runData"] for one in self.n8n.executions(self.id, executions)]
        return [json.dumps(run["data"]) for nodes in runs for run in nodes.get("Book Appointment", [])]


@pytest.fixture
def script():
    return SIX_TURNS_SCRIPT


@pytest.fixture
def model(script):
    with ScriptedModel(script) as scripted:
        yield scripted


@pytest.fixture
def workshop(n8n, model, database_url, project):
    policies = tomllib.loads((EXAMPLE / "tembory.toml").read_text())["policies"]
    with serving(database_url, every_api(model), policies=policies) as gateway:
        yield Workshop(n8n, gateway.url, gateway.keys.create(project))


@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    ("api", "path"),
    [
        ("responses", "responses"),
        ("chat", "chat/completions"),
        ("anthropic", "messages"),
        ("gemini", "models/gemini-test"),
        ("azure", "chat/completions"),
    ],
)
def test_six_turns_book_once(workshop, model, tembory, api, path, streams):
    options = workshop.agent["options"]
    options["systemMessage"] = options["systemMessage"].partition("\n[tembory-run:")[0]
    workshop.use_model(api)
    workshop.trigger["parameters"]["options"] = {"responseMode": "streaming"} if streams else {}
    workshop.publish()

    answers = [workshop.say(text) for text in SIX_TURNS]

    assert answers == [steps[-1] for steps in SIX_TURNS.values()]
    assert {(sent.path.partition(":")[0], is_streamed(sent)) for sent in model.requests} == {
        (f"/v1/{path}", streams)
    }
    [booking] = workshop.bookings(6)
    reference = re.search(r"BK-\w+", booking)[0]
    fifth = next(sent for sent in model.requests if "confirmed?" in str(sent.messages[-1]))
    assert json.dumps(fifth.body).count(reference) == 1
    turns = list(tembory.conversation("noor").turns())
    assert [(turn.input, turn.output) for turn in turns] == list(zip(SIX_TURNS, answers, strict=True))
    assert [call.name for call in turns[2].tools] == ["Book_Appointment", "Get_Price"]


@pytest.mark.parametrize("version", AGENT_VERSIONS)
@pytest.mark.parametrize("api", ["anthropic", "gemini"])
@pytest.mark.parametrize(
    "script",
    [[Reply(calls=[BOOKING, Call("Book_Appointment", BOOKING.arguments | {"time": "16:15"})]), "Both."]],
)
def test_parallel_calls_of_one_tool_each_get_their_own_result(workshop, model, tembory, api, version):
    workshop.nodes["Book Appointment"]["parameters"]["jsCode"] = "return `Booked ${query.time}`;"
    workshop.use_agent(version)
    workshop.use_model(api)
    workshop.publish()

    assert workshop.say("Book two.") == "Both."
    assert [re.search(r"Booked ([\d:]+)", text)[1] for text in results(model.requests[-1])] == [
        "14:00",
        "16:15",
    ]
    assert [action.status for action in tembory.actions()] == ["succeeded"] * 2


@pytest.mark.parametrize("api", ["responses", "anthropic", "gemini"])
def test_a_memory_node_that_stays_attached_doubles_nothing(workshop, model, api):
    workshop.use_model(api)
    workshop.attach("memoryBufferWindow", 1.3, "ai_memory", {})
    workshop.publish()

    for text in SIX_TURNS:
        workshop.say(text)

    last = json.dumps(model.requests[-1].body)
    assert [last.count(text) for text in SIX_TURNS] == [1] * 6
    assert len(workshop.bookings(6)) == 1


@pytest.mark.parametrize("api", ["chat", "anthropic", "gemini"])
@pytest.mark.parametrize("script", [lambda request: Reply("Let me see.", [BOOKING])])
def test_an_error_in_the_middle_of_a_stream_fails_the_execution(workshop, tembory, api):
    tembory.conversation("noor").guard.run(BOOKING.name, BOOKING.arguments, lambda claim: "BK-1")
    workshop.use_model(api)
    workshop.trigger["parameters"]["options"] = {"responseMode": "streaming"}
    workshop.publish()

    assert workshop.say("Book it.").startswith("Let me see.")  # And so on, up to the limit of rounds.

    [execution] = workshop.n8n.executions(workshop.id, 1)
    assert execution["status"] == "error"


@pytest.mark.parametrize("script", [["Are you sure?", "Then it is done."]])
def test_the_example_answers_the_same_message_twice_as_two_turns(workshop):
    workshop.publish()

    assert [workshop.say("Yes"), workshop.say("Yes")] == ["Are you sure?", "Then it is done."]


@pytest.mark.parametrize(
    "script", [[BOOKING, Call("format_final_json_response", {"output": {"booked": True}})]]
)
def test_a_structured_answer_ends_the_turn(workshop, tembory):
    workshop.agent["hasOutputParser"] = True
    workshop.attach(
        "outputParserStructured", 1.3, "ai_outputParser", {"jsonSchemaExample": '{"booked": true}'}
    )
    workshop.publish()

    assert workshop.say("Book it.") == {"booked": True}
    [turn] = tembory.conversation("noor").turns()
    assert (turn.status, [call.name for call in turn.tools]) == ("completed", ["Book_Appointment"])


def test_a_marker_with_no_value_fails_the_execution_and_n8n_shows_the_remedy(workshop, model):
    workshop.agent["options"]["systemMessage"] = "=Be brief. [conversation:wa-{{ $json.phone }}]"
    workshop.publish()

    workshop.say("Hello")

    [execution] = workshop.n8n.executions(workshop.id, 1)
    assert "check that the value exists" in json.dumps(execution["data"]["resultData"]["error"])
    assert model.requests == []


@pytest.mark.parametrize("version", AGENT_VERSIONS)
@pytest.mark.parametrize("script", [[BOOKING, "That failed.", BOOKING, "It failed again."]])
def test_a_tool_that_throws_may_run_again_and_its_key_stays_hidden(workshop, model, tembory, version):
    code = "throw new Error('The calendar refused x-api-key=k-52417');"
    workshop.nodes["Book Appointment"]["parameters"]["jsCode"] = code
    workshop.use_agent(version)
    workshop.publish()

    assert [workshop.say("Book it."), workshop.say("Try again.")] == ["That failed.", "It failed again."]
    assert [action.status for action in tembory.actions()] == ["failed", "failed"]
    assert "The calendar refused" in results(model.requests[-1])[-1]
    assert "k-52417" not in str([model.requests, tembory.actions(), *tembory.conversation("noor").turns()])


@pytest.mark.parametrize("version", AGENT_VERSIONS)
@pytest.mark.parametrize("script", [[BOOKING, "One.", BOOKING, "Two."]])
@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (Reply(body={"reference": "BK-1"}), "succeeded"),
        (Reply(body={"success": False}), "failed"),
        (Reply(status=422), "failed"),
        (Reply(status=500), "unknown"),
        (Reply(delay_seconds=math.inf), "unknown"),
    ],
    ids=["booked", "says no", "422", "500", "times out"],
)
def test_an_http_tool_runs_again_only_after_a_certain_failure(
    workshop, model, tembory, version, reply, status
):
    if version < 3 and reply.status == 422:
        status = "unknown"  # These agents tell their model nothing of any HTTP error.
    with ScriptedModel(lambda request: reply) as calendar:
        workshop.book_by_http(f"{calendar.url}/bookings")
        workshop.use_agent(version)
        workshop.publish()

        assert [workshop.say("Book it."), workshop.say("Try again.")] == ["One.", "Two."]

    runs = 2 if status == "failed" else 1
    assert [request.body for request in calendar.requests] == [BOOKING.arguments] * runs
    assert [action.status for action in tembory.actions()] == [status] * runs
    assert ("unknown" in results(model.requests[1])[-1]) == (status == "unknown")


@pytest.mark.parametrize("version", AGENT_VERSIONS)
@pytest.mark.parametrize("script", [[Call("Book_It", BOOKING.arguments), BOOKING, "Booked."]])
def test_a_tool_that_the_model_made_up_costs_one_round(workshop, tembory, version):
    workshop.use_agent(version)
    workshop.publish()

    assert workshop.say("Book it.") == "Booked."
    assert [action.tool for action in tembory.actions("succeeded")] == ["Book_Appointment"]
    assert tembory.actions("unknown") == []


def test_the_example_imports_from_the_command_line(n8n):
    example = json.loads((EXAMPLE / "booking-agent.json").read_text())

    n8n.run_command("import:workflow", "--input", EXAMPLE / "booking-agent.json")

    assert n8n.api("GET", f"workflows/{example['id']}")["nodes"] == example["nodes"]


@pytest.mark.parametrize("api", ["responses", "anthropic", "gemini"])
def test_the_credential_test_passes_only_with_a_project_key(workshop, n8n, api):
    workshop.use_model(api)
    wrong = workshop.credential | {"data": workshop.credential["data"] | {"apiKey": "not-a-key"}}

    results = [
        n8n.editor("POST", "credentials/test", {"credentials": one}) for one in (workshop.credential, wrong)
    ]

    assert [result["status"] for result in results] == ["OK", "Error"]


@pytest.mark.parametrize("script", [[*SIX_TURNS_SCRIPT, BOOKING, "You have that booking."]])
def test_replay_finds_the_double_booking_and_its_import_stops_the_next(workshop, n8n, model, cli, tmp_path):
    before = Workshop(n8n, model.url.removesuffix("/v1"), "the-providers-key")
    before.attach("memoryBufferWindow", 1.3, "ai_memory", {})
    before.publish()
    for text in SIX_TURNS:
        before.say(text)
    assert len(before.bookings(6)) == 2

    options = ["--workflow", before.id, "--json", "--store", "--html", "a.html", "--write-policy", "a.toml"]
    done = cli(
        "replay", "--n8n", n8n.url, *options, cwd=tmp_path, env=os.environ | {"N8N_API_KEY": n8n.api_key}
    )

    turns = json.loads(done.stdout)["turns"]
    assert [turn["input"] for turn in turns] == list(SIX_TURNS)
    assert [turn["number"] for turn in turns for call in turn["tools"] if call["repeat"]] == [5]
    assert "1 repeated action" in (tmp_path / "a.html").read_text()
    assert "Book_Appointment" in tomllib.loads((tmp_path / "a.toml").read_text())["policies"]

    workshop.publish()
    assert workshop.say("Book 14:00.") == "You have that booking."
    assert workshop.bookings(1) == []
    assert "555-0199" in json.dumps(model.requests[-1].body)
