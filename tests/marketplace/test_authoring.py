import json
import os
import re
import runpy
import shutil
from types import SimpleNamespace

import pytest
from pydantic import BaseModel, SecretStr

from tembory_nodes import Node, Tool, hookimpl, run_node
from tembory_nodes.marketplace.authoring import check, scaffold
from tembory_nodes.marketplace.trial import PluginReport, judged, require_working
from tembory_nodes.plugins.registry import Registry
from tests.marketplace.scratch import NODE, ROOT, wheel
from tests.support import refused


class Sound(Node):
    """Passes items on."""

    name = "sound"
    parameters = {"type": "object", "properties": {}, "examples": [{}]}  # noqa: RUF012

    def run(self, step):
        return step.json


class Undocumented(Sound): ...


class Mutating(Sound):
    """Changes a nested value."""

    def run(self, step):
        step.json["tags"].sort()
        return step.json


class Stateful(Sound):
    """Keeps the last item."""

    def run(self, step):
        self.last = step.index
        return step.json


class Collecting(Sound):
    """Keeps every item."""

    def __init__(self):
        self.seen = []

    def run(self, step):
        self.seen.append(step.index)
        return step.json


class Unserializable(Sound):
    """Returns a set."""

    def run(self, step):
        return {"tags": {"a"}}


class Failing(Sound):
    """Raises."""

    def run(self, step):
        return step.json["absent"]


class Connected(Sound):
    """Holds what can't travel."""

    def __init__(self):
        self.connection = lambda: None


class Leaky(Sound):
    """Takes a secret."""

    class parameters(BaseModel):
        token: SecretStr | None = None


def flaws(*nodes, tools=(), redact=None):
    plugins = Registry()
    if redact:
        plugins.register(SimpleNamespace(redact_turn=hookimpl(redact)), "mine")
    report = judged(PluginReport(nodes=["any"]), [node() for node in nodes], list(tools), plugins)
    return " ".join(problem.message for problem in report.problems)


@pytest.mark.parametrize(
    ("node", "said"),
    [
        (Undocumented, "needs a docstring"),
        (Mutating, "changes its input item"),
        (Stateful, "keeps state"),
        (Collecting, "keeps state"),
        (Unserializable, "no JSON"),
        (Failing, "absent"),
        (Connected, "must pickle"),
        (Leaky, "takes the secret `token`"),
    ],
)
def test_each_flaw_of_a_node_is_named(node, said):
    assert flaws(Sound) == ""
    assert said in flaws(node)


@pytest.mark.parametrize(
    ("redact", "said"),
    [
        (
            lambda turn: turn.model_copy(update={"input": turn.input + "!"}),
            "must leave a redacted turn as it is",
        ),
        (lambda turn: turn.model_copy(update={"tools": []}), "must keep each tool call"),
        (lambda turn: turn.tools.reverse(), "changes the turn that it is given"),
        (lambda turn: turn.tools[0].result, "IndexError"),
    ],
)
def test_each_flaw_of_a_redactor_is_named(redact, said):
    assert said in flaws(redact=redact)


@pytest.mark.parametrize("ask", [lambda step: step.credential("sms"), lambda step: step.credentials["sms"]])
def test_an_example_that_needs_a_credential_is_noted_and_is_no_flaw(ask):
    class Signed(Sound):
        """Needs a key."""

        credentials = ("sms",)

        def run(self, step):
            return {"key": ask(step)}

        def __reduce__(self):
            return Sound, ()

    report = judged(PluginReport(nodes=["any"]), [Signed()], [], Registry())
    assert (report.problems, "without its credential" in report.notes[0]) == ([], True)
    Signed.credentials = ("smss",)
    assert "sms" in flaws(Signed)


def test_a_tool_needs_a_description():
    assert "The tool send needs a docstring" in flaws(tools=[Tool(lambda text: text, name="send")])


def test_the_command_fails_on_a_flaw_and_says_what_it_did_not_run(cli, tmp_path):
    done = cli("plugins", "check", wheel(tmp_path, NODE.replace('"""Greets."""', "")), check=False)
    assert (done.returncode, "The node hello needs a docstring" in done.stderr) == (1, True)
    _, report = check(str(wheel(tmp_path, NODE.replace("[{}]", "[]"))))
    assert (report.problems, "was not run" in report.notes[0]) == ([], True)


@pytest.mark.parametrize("name", ["tembory-word-count", "My_Plugin", "tembory-node", "tembory-none", "s3"])
def test_a_scaffold_works_whatever_its_name(tmp_path, name):
    node = scaffold(tmp_path / name)
    (kind,) = runpy.run_path(str(next((tmp_path / name).glob("*/__init__.py"))))["register_nodes"]()
    assert (kind.name, run_node(kind, {"text": "a b"}, [{}])["default"][0]["json"]) == (node, {"words": 2})


@pytest.mark.parametrize(
    "name", ["3d", "two words", "json", "httpx", "tembory", "class", "tembory-é", "full"]
)
def test_a_scaffold_refuses_a_name_that_cannot_work_or_a_folder_in_use(tmp_path, name):
    (kept := wheel(tmp_path / "full")).write_text("Mine")
    refused("invalid_input", scaffold, tmp_path / name)
    assert sorted(tmp_path.rglob("*")) == [kept.parent, kept]


def test_the_manuals_hooks_make_a_plugin_that_conforms_and_works(cli, chat, tmp_path):
    page = (ROOT / "docs/plugins.md").read_text(encoding="utf-8")
    plugin = wheel(tmp_path, "\n".join(re.findall(r"(?<!-->\n)```python\n(.*?)```", page, re.DOTALL)))
    offers = "node wordCount, tool stock, provider echo, redacts turns, receives notices"
    assert f"hello conforms: {offers}." in cli("plugins", "check", plugin).stdout

    parameters = {"preset": "echo/loud", "text": "PIN 4417 ok", "tools": [{"name": "stock"}], "memory": True}
    node = {"name": "Chat", "type": "temboryAiChat", "parameters": parameters | {"dataVariable": "ai"}}
    (tmp_path / "chat.json").write_text(json.dumps({"nodes": [node], "connections": {}}))
    variables = os.environ | {"PYTHONPATH": str(plugin)}
    cli("run", tmp_path / "chat.json", "--input", json.dumps({"sessionId": chat.id}), env=variables)
    assert [(turn.input, turn.output) for turn in chat.turns()] == [("PIN [hidden] ok", "PIN 4417 OK")]


def test_a_plugin_that_offers_nothing_does_not_pass_the_trial_before_its_install(tmp_path):
    forgetful = "def register_nodes():\n    return []\n"
    shutil.unpack_archive(wheel(tmp_path, forgetful), tmp_path / "unpacked", "zip")
    assert "offers nothing" in str(
        refused("nonconforming_plugin", require_working, "hello", tmp_path / "unpacked")
    )
