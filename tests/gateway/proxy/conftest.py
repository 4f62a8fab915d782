import ssl
from collections import deque
from contextlib import ExitStack
from functools import cache

import openai
import pytest

from tembory_nodes.testing import Reply, ScriptedModel
from tests.gateway.proxy.agents import OPENAIS, Agent
from tests.gateway.proxy.other_agents import AnthropicAgent, GeminiAgent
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


# The run on the lowest versions has OpenAI's client only, so the other two are imported on first use.
@cache
def shared_anthropic():
    from anthropic import Anthropic

    return Anthropic(api_key="none yet", max_retries=0, timeout=60)


@pytest.fixture(scope="session")
def connect(proxy, shared_client):
    """Gives a provider's own client. They share their connections, since each new pool loads all certificates."""

    def connect(api, key, url=proxy.url):
        if api == "gemini":
            from google.genai import Client

            return Client(api_key=key, vertexai=False, http_options=options | {"base_url": url})
        if api == "anthropic":
            return shared_anthropic().with_options(api_key=key, base_url=url)
        return shared_client.with_options(api_key=key, base_url=f"{url}/v1")

    with proxy.http() as http:
        unused = {"verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}
        options = {
            "httpx_client": http,
            "client_args": unused,
            "async_client_args": unused | {"ssl": unused["verify"]},
        }
        yield connect


@pytest.fixture
def agent_of(connect, key):
    def agent_of(name, key=key, **place):
        api, _, streamed = name.partition("-")
        kind = {"anthropic": AnthropicAgent, "gemini": GeminiAgent}.get(api, Agent)
        return kind(connect(api, key, **place), api, bool(streamed))

    return agent_of


def pytest_generate_tests(metafunc):
    """`agent` speaks OpenAI's APIs, unless the test is marked with `speaking`."""
    if "agent" in metafunc.fixturenames:
        metafunc.parametrize("agent", getattr(metafunc.function, "dialects", OPENAIS), indirect=True)


@pytest.fixture
def agent(request, agent_of):
    return agent_of(request.param)


@pytest.fixture
def plain_agent(client):
    """For behaviour in which the API plays no part."""
    return Agent(client, "chat", streams=False)


@pytest.fixture
def chat(tembory):
    return tembory.conversation("noor")
