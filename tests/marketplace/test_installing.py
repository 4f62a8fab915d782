"""The commands, in a real environment. The `scratch` fixture fails a test that leaves a file behind."""

import json
import os
import shutil
import sys

import pytest

from tembory_nodes.marketplace.authoring import build_index, scaffold
from tests.marketplace.scratch import NODE, ROOT, UV, Scratch, commit_all, run, wheel

PREFECT_FLOW = """
import sys
sys.path.append(sys.argv[1])  # The plugin is in the scratch environment, and Prefect is in this one.
from prefect import flow
from tembory_nodes.engines.prefect import node_task

count = node_task("wordCount", {"text": "={{ $json.text }}"})
print(flow(lambda: count([{"text": "one two three four"}]))()["default"][0]["json"]["words"])
"""


def listed(scratch):
    return {
        plugin["name"]: plugin for plugin in json.loads(scratch.tembory("plugins", "list", "--json").stdout)
    }


def refusal(scratch, *arguments, **options):
    done = scratch.tembory("plugins", *arguments, check=False, **options)
    assert done.returncode == 1, done.stdout
    return done.stderr


def test_an_author_goes_from_the_scaffold_to_a_workflow_and_a_prefect_task(
    scratch, project, tmp_path, site, prefect_server
):
    def tembory(*arguments, **options):
        return scratch.tembory(*arguments, cwd=tmp_path, **options)

    tembory("plugins", "new", "tembory-word-count")
    assert "conforms: node wordCount" in tembory("plugins", "check", "tembory-word-count").stdout
    run(
        sys.executable,
        "-m",
        "pytest",
        "-q",
        cwd=tmp_path / "tembory-word-count",
        env=_without_pytest_plugins(),
    )
    tembory("plugins", "index", "tembory-word-count", "--output", "public/index.json")
    index = ["--index", f"{site}/public/index.json"]

    asked = tembory("plugins", "install", "tembory-word-count", *index, input="y\n").stderr
    assert "(verified)" in asked
    assert "pip install" in asked
    (found,) = json.loads(tembory("plugins", "search", "WORD", "--json", *index).stdout)
    assert (found["name"], found["installed"]) == ("tembory-word-count", "0.1.0")
    assert "installed already" in tembory("plugins", "install", "tembory-word-count", *index).stdout

    workflow = ["run", "tembory-word-count/workflow.json", "--input", '{"text": "one two three"}', "--json"]
    assert json.loads(tembory(*workflow).stdout)["nodes"]["Word count"]["default"][0]["json"]["words"] == 3
    variables = os.environ | prefect_server
    assert run(sys.executable, "-c", PREFECT_FLOW, scratch.site, env=variables).stdout.split()[-1] == "4"

    tembory("plugins", "uninstall", "word-count", "--yes")
    assert "No node is named 'wordCount'" in tembory(*workflow, check=False).stderr


def _without_pytest_plugins():
    return os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


def test_the_shipped_redactor_installs_by_name_and_redacts_what_is_stored(scratch, chat):
    write = (
        "from tembory_nodes import *; Tembory().conversation('test-chat').write(Turn(input='a@example.com'))"
    )
    scratch.tembory("plugins", "install", "tembory-redact", "--yes")
    scratch.run("python", "-c", write)
    scratch.tembory("plugins", "uninstall", "tembory-redact", "--yes")
    assert [turn.input for turn in chat.turns()] == ["[e-mail]"]


def test_a_git_url_installs_at_its_revision_and_subdirectory(scratch, tmp_path):
    scaffold(tmp_path / "plugins" / "tembory-sms")
    url = commit_all(tmp_path)
    run("git", "tag", "v1", cwd=tmp_path)
    shutil.rmtree(tmp_path / "plugins")
    (tmp_path / "README").touch()
    commit_all(tmp_path)

    done = scratch.tembory("plugins", "install", f"{url}@v1#subdirectory=plugins/tembory-sms", "--yes")
    assert "Installed tembory-sms 0.1.0: node sms" in done.stdout
    scratch.tembory("plugins", "uninstall", "tembory-sms", "--yes")


def test_no_answer_means_no(scratch, tmp_path):
    assert "Nothing was changed" in refusal(scratch, "install", wheel(tmp_path))


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("import not_there", "No module named 'not_there'"),
        ("import os; os._exit(3)", "hello took Python down"),
        ("TEMBORY_PLUGIN_API = 1 + 1", "needs plugin API 2"),
        (NODE.replace('"hello"', '"temboryAiChat"'), "both claim the node name 'temboryAiChat'"),
    ],
    ids=["import", "crash", "computed API", "taken name"],
)
def test_a_plugin_that_does_not_load_is_refused_by_name(scratch, tmp_path, code, said):
    error = refusal(scratch, "install", wheel(tmp_path, code), "--yes").partition("Error:")[2]
    assert "hello" in error
    assert said in error


def test_a_failed_upgrade_leaves_the_old_release_and_nothing_that_the_new_one_needed(scratch, tmp_path):
    wheel(tmp_path / "registry", "", "greetings", is_plugin=False)
    registry = {"UV_FIND_LINKS": str(tmp_path / "registry"), "UV_OFFLINE": "1"}
    # It gets through the trial, and so has replaced the old release by the time it fails.
    code = f"import greetings\nassert 'site-packages' not in __file__, 'Too late'\n{NODE}"
    upgrade = wheel(tmp_path, code, version="2.0", metadata=["Requires-Dist: greetings"])
    scratch.tembory("plugins", "install", wheel(tmp_path), "--yes")
    before = scratch.files()

    assert "Too late" in refusal(scratch, "install", upgrade, "--yes", variables=registry)

    assert scratch.files() == before
    assert [listed(scratch)["hello"][field] for field in ("version", "nodes", "problems")] == [
        "1.0",
        ["hello"],
        [],
    ]
    scratch.tembory("plugins", "uninstall", "hello", "--yes")


def test_a_name_in_the_index_is_never_taken_from_a_registry(scratch, tmp_path):
    wheel(tmp_path / "registry", "", "greetings", metadata=["Requires-Dist: base"], is_plugin=False)
    wheel(tmp_path / "registry", "", "base", is_plugin=False)
    registry = {"UV_FIND_LINKS": str(tmp_path / "registry"), "UV_OFFLINE": "1"}
    plugins = [wheel(tmp_path, metadata=["Requires-Dist: greetings"]), wheel(tmp_path, name="base")]
    build_index(plugins, tmp_path / "index")

    error = refusal(scratch, "install", "hello", "--index", tmp_path / "index", "--yes", variables=registry)
    assert "What hello requires could not be added" in error


def test_a_broken_plugin_from_elsewhere_is_listed_and_can_be_uninstalled(scratch, tmp_path):
    run(UV, "pip", "install", "--python", scratch.prefix, wheel(tmp_path, "1 / 0"))
    assert "ZeroDivisionError" in listed(scratch)["hello"]["problems"][0]["message"]
    assert "The plugins are: hello" in refusal(scratch, "uninstall", "pydantic", "--yes")
    scratch.tembory("plugins", "uninstall", "hello", "--yes")


def test_pip_is_used_where_the_environment_has_it(scratch, tmp_path):
    run(UV, "pip", "install", "--python", scratch.prefix, "pip")
    # Its name is in the index, and so barred from the registry, but pip must still build it.
    url = commit_all(shutil.copytree(ROOT / "examples/tembory-redact", tmp_path / "clone"))
    assert "-m pip install" in scratch.tembory("plugins", "install", url, "--yes").stderr
    assert "-m pip uninstall" in scratch.tembory("plugins", "uninstall", "redact", "--yes").stderr
    run(UV, "pip", "uninstall", "--python", scratch.prefix, "pip")


def _made_by_pip(folder, host):
    run(sys.executable, "-m", "venv", folder / "venv")
    run(folder / "venv/bin/pip", "install", host)
    return folder / "venv"


def _made_by_pipx(folder, host):
    homes = {name: str(folder / name) for name in ("PIPX_HOME", "PIPX_BIN_DIR", "PIPX_MAN_DIR")}
    pipx = Scratch.made_by_uv(folder / "pipx", "pipx")
    pipx.run("pipx", "install", host, variables=homes | {"PIPX_DEFAULT_BACKEND": "pip"})
    return folder / "PIPX_HOME/venvs/tembory-nodes"


def _made_by_uv_tool(folder, host):
    homes = {name: str(folder / name) for name in ("UV_TOOL_DIR", "UV_TOOL_BIN_DIR")}
    run(UV, "tool", "install", "--python", sys.executable, host, env=os.environ | homes)
    return folder / "UV_TOOL_DIR/tembory-nodes"


@pytest.mark.skipif("TEMBORY_TEST_INSTALLERS" not in os.environ, reason="slow: set TEMBORY_TEST_INSTALLERS=1")
@pytest.mark.parametrize("make", [_made_by_pip, _made_by_pipx, _made_by_uv_tool])
def test_each_kind_of_environment_builds_installs_refuses_and_uninstalls(make, host_wheel, tmp_path):
    scratch = Scratch(make(tmp_path, host_wheel))
    before = scratch.files()
    wheel(tmp_path / "registry", "", "greetings", is_plugin=False)
    registry = dict.fromkeys(["PIP_FIND_LINKS", "UV_FIND_LINKS"], str(tmp_path / "registry"))
    registry |= {"PIP_NO_INDEX": "1", "UV_OFFLINE": "1"}
    needy = wheel(tmp_path, "import greetings; 1 / 0", metadata=["Requires-Dist: greetings"])
    assert "ZeroDivisionError" in refusal(scratch, "install", needy, "--yes", variables=registry)
    scratch.tembory("plugins", "install", "tembory-redact", "--yes")
    assert listed(scratch)["tembory-redact"]["nodes"] == ["redact"]
    scratch.tembory("plugins", "uninstall", "tembory-redact", "--yes")
    assert scratch.files() == before
