import json
import os
import subprocess
import sys
import textwrap
from importlib.metadata import distributions
from types import SimpleNamespace
from uuid import uuid4

import pytest

from tembory_nodes import Turn, hookimpl
from tembory_nodes.contract.errors import NotFound, PluginError
from tembory_nodes.plugins.registry import Registry


def node_source(name, extra=""):
    return f"""
from tembory_nodes import Node, hookimpl

class Mine(Node):
    name = {name!r}
    {extra}
    def run(self, step):
        return step.json

@hookimpl
def register_nodes():
    return [Mine]
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs plugins the way pip leaves them, and returns a registry of only those."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    def install(**sources):
        for name, source in sources.items():
            module = f"plugin_{uuid4().hex}"
            (tmp_path / f"{module}.py").write_text(textwrap.dedent(source))
            (info := tmp_path / f"{module}-1.dist-info").mkdir()
            (info / "METADATA").write_text(f"Name: {module}\nVersion: 1\n")
            (info / "entry_points.txt").write_text(f"[tembory_nodes]\n{name} = {module}\n")
        return Registry(
            point for found in distributions(path=[str(tmp_path)]) for point in found.entry_points
        )

    return install


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_package", "no_such_package"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("TEMBORY_PLUGIN_API = 99", "needs plugin API 99"),
        (node_source("bad").replace("register_nodes", "register_node"), "register_node"),
        (node_source("bad").replace("return [Mine]", "return 1 / 0"), "ZeroDivisionError"),
        (node_source("bad").replace("[Mine]", "[Mine, int]"), "int is no node"),
        (node_source("bad").replace("def run", "def execute"), "define `run"),
        (node_source(""), "have a `name`"),
        (node_source("bad", "outlets = 'default'"), "`outlets` as a tuple"),
        (node_source("bad", "parameters = {'type': 'objekt'}"), "valid JSON Schema"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_broken_plugin_is_named_and_takes_no_other_down(install, source, cause):
    registry = install(broken=source, sound=node_source("good"))
    assert [(plugin, node.name) for plugin, node in registry.nodes()] == [("sound", "good")]
    [problem] = registry.problems()
    assert problem.facts["plugin"] == "broken"
    assert cause in str(problem)
    with pytest.raises(NotFound, match="plugin 'broken'"):
        registry.node("bad")


def test_two_claims_to_one_name_are_an_error_that_names_both(install):
    registry = install(one=node_source("x"), two=node_source("y", "aliases = ('x',)"))
    with pytest.raises(PluginError, match="'one' and 'two' both claim the node name 'x'"):
        registry.node("x")
    assert registry.node("y").name == "y"


def test_a_misspelled_node_gets_a_suggestion(install):
    with pytest.raises(NotFound, match="Did you mean 'sendMail'"):
        install(mail=node_source("sendMail")).node("sendmail")


def plugin(**hooks):
    return type("Plugin", (), {name: staticmethod(hookimpl(hook)) for name, hook in hooks.items()})()


def test_tools_and_providers_are_collected_with_their_plugin():
    registry = Registry()
    registry.register(plugin(register_tools=lambda: [len], register_providers=lambda: {"acme": dict}), "acme")
    assert registry.tools() == [("acme", len)]
    assert (registry.provider("acme"), registry.provider("other")) == (dict, None)
    registry.register(plugin(register_providers=lambda: {"acme": list}), "rival")
    with pytest.raises(PluginError, match="'acme' and 'rival'"):
        registry.provider("acme")


def test_every_redactor_sees_the_previous_ones_turn():
    def hiding(word):
        return plugin(redact_turn=lambda turn: Turn(input=turn.input.replace(word, "*")))

    registry = Registry()
    registry.register(hiding("4111"), "cards")
    registry.register(plugin(redact_turn=lambda turn: None), "idle")
    assert registry.redact(Turn(input="4111 a@b")).input == "* a@b"
    registry.register(hiding("a@b"), "mail")
    assert registry.redact(Turn(input="4111 a@b")).input == "* *"
    registry.unregister("cards")
    assert registry.redact(Turn(input="4111 a@b")).input == "4111 *"


@pytest.mark.parametrize("redact", [lambda turn: int(turn.input), lambda turn: SimpleNamespace()])
def test_a_failing_redactor_stops_the_write_without_quoting_the_turn(redact):
    registry = Registry()
    registry.register(plugin(redact_turn=redact), "cards")
    with pytest.raises(PluginError, match="plugin 'cards'") as failure:
        registry.redact(Turn(input="card 4111"))
    assert "4111" not in str(failure.value)


def test_redacting_does_not_import_the_built_in_nodes():
    script = (
        "import sys; from tembory_nodes import Turn; from tembory_nodes.plugins.registry import registry;"
        "registry().redact(Turn()); print('tembory_nodes.nodes' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_the_built_in_nodes_load_beside_an_older_memory_node_and_a_broken_plugin(install, cli):
    install(legacy=node_source("temboryAgentMemory"), broken="import no_such_package")
    done = cli("nodes", "list", "--json")
    plugins = {node["name"]: node["plugin"] for node in json.loads(done.stdout)}
    assert (plugins["temboryAgentMemory"], plugins["temboryAgentMemoryV2"]) == ("legacy", "tembory")
    assert done.stderr.count("plugin 'broken'") == 1


def test_listing_fails_when_a_plugin_claims_a_built_in_name(install, cli):
    install(impostor=node_source("temboryAgentMemoryV2"))
    done = cli("nodes", "list", check=False)
    assert done.returncode == 1
    assert "'impostor' and 'tembory'" in done.stderr
    assert "temboryActionGuardV2" in done.stdout


def test_a_redactor_that_fails_to_load_stops_writes_and_another_broken_plugin_does_not(install):
    turn = Turn(input="4111 1111 1111 1111")
    assert install(other="import no_such_package").redact(turn) == turn
    with pytest.raises(PluginError, match=r"'cards' failed to load .*no_such_package") as caught:
        install(cards="import no_such_package\ndef redact_turn(turn): ...").redact(turn)
    assert caught.value.code == "redaction_failed"
