from collections import deque
from contextlib import ExitStack

import openai
import pytest

from tembory_nodes.testing import Reply, ScriptedModel
from tests.gateway.proxy.agents import Agent
from tests.gateway.serving import every_api, serving

POLICIES = {
    "book": {"resetBy": ["cancel"]},
    "cancel": {},
    "get_price": {"kind": "read"},
    "Verdict": {"kind": "read"},
    "mail": {"similar": "ask"},
    "refund": {"approval": True},
    "voucher": {"scope": "user"},
}


class Script:
    """The answers that the shared model has yet to give. One that is a function is called with the request."""

    def __init__(self):
        self.steps = deque()
        self.server = ScriptedModel(self._next)
        self.requests = self.server.requests

    def will(self, *steps):
        self.steps.extend(steps)

    def _next(self, request):
        step = self.steps.popleft() if self.steps else Reply("The script has ended.", status=400)
        return step(request) if callable(step) else step


@pytest.fixture(scope="session")
def shared_script():
    script = Script()
    with script.server:
        yield script


@pytest.fixture(scope="session")
def proxy(database_url, shared_script):
    upstream = every_api(shared_script.server)
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        # These tests are about what follows a wait. The wait itself is among the guarantees.
        patch.setenv("TEMBORY_PROXY_TURN_WAIT_SECONDS", "0.1")
        running = stack.enter_context(serving(database_url, upstream, policies=POLICIES, max_tool_rounds=5))
        patch.undo()
        yield running


@pytest.fixture
def model(shared_script):
    shared_script.steps.clear()
    shared_script.requests.clear()
    return shared_script


@pytest.fixture
def key(proxy, project):
    return proxy.keys.create(project)


@pytest.fixture(scope="session")
def shared_client(proxy):
    with openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="none yet", max_retries=0, timeout=60) as client:
        yield client


@pytest.fixture
def client(shared_client, key):
    return shared_client.with_options(api_key=key)


@pytest.fixture(params=["chat", "chat-streamed", "responses", "responses-streamed"])
def agent(request, client):
    api, _, streamed = request.param.partition("-")
    return Agent(client, api, bool(streamed))


@pytest.fixture
def plain_agent(client):
    """For behaviour in which the API plays no part."""
    return Agent(client, "chat", streams=False)


@pytest.fixture
def chat(tembory):
    return tembory.conversation("noor")
