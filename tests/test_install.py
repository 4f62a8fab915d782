"""The package as a user gets it: outside the checkout, and with no extras."""

import json
import shutil
import sys

import pytest

from tests.marketplace.scratch import ROOT, Scratch, build_wheel, commit_all, run

EXTRAS = {
    "agents",
    "aiohttp",
    "fastapi",
    "fastembed",
    "langchain",
    "mcp",
    "prefect",
    "pydantic_ai",
    "uvicorn",
}

SHIPPED = """
from tembory_nodes.contract.files import shipped
for folder in ("sql", "node_schemas"):
    print(*(path for path in shipped(folder).rglob("*") if path.is_file()), sep="\\n")
"""
MISSING = """
import importlib
from tembory_nodes import Tembory, TemboryError, run_node

chat = {"preset": "ollama/none", "text": "Hi", "dataVariable": "ai", "onError": "stop"}
for use in (
    *(lambda name=name: importlib.import_module(f"tembory_nodes.engines.{name}")
      for name in ("prefect", "langchain", "openai_agents", "pydantic_ai")),
    lambda: Tembory(embedder="fastembed/any", embedding_space="a/b/1").conversation("a").read("Hi"),
    lambda: run_node("temboryAiChat", chat | {"tools": [{"mcp": "local"}]}, [{}]),
):
    try:
        use()
    except TemboryError as error:
        print(error)
"""
LOADED = """
import contextlib, sys
import tembory_nodes
from tembory_nodes.cli import COMMANDS, main

for name in tembory_nodes.__all__:
    getattr(tembory_nodes, name)
for command in ([], *([name] for name in COMMANDS)):
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
print(*sys.modules)
"""


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    return Scratch.made_by_uv(folder / "venv", build_wheel(folder))


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    folder = tmp_path_factory.mktemp("git")
    (clone := folder / "clone").mkdir()
    for name in ("tembory_nodes", "sql", "node_schemas", "examples"):
        shutil.copytree(ROOT / name, clone / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    scratch = Scratch.made_by_uv(folder / "venv", commit_all(clone))
    shutil.rmtree(clone)
    return scratch


@pytest.mark.parametrize("source", ["from_wheel", "from_git"])
def test_replay_runs_on_a_new_database_and_the_data_files_are_found(request, source, empty_database_url):
    installed = request.getfixturevalue(source)
    recordings = ROOT / "fixtures/n8n/double-booking"

    done = installed.tembory("replay", recordings, "--json", variables={"TEMBORY_URL": empty_database_url})

    turns = json.loads(done.stdout)["turns"]
    assert len(turns) == 6
    assert any(call["repeat"] for turn in turns for call in turn["tools"])
    ours = [
        path for folder in ("sql", "node_schemas") for path in (ROOT / folder).rglob("*") if path.is_file()
    ]
    assert set(installed.run("python", "-c", SHIPPED).stdout.splitlines()) == {
        str(installed.site.resolve() / "tembory_nodes" / path.relative_to(ROOT)) for path in ours
    }
    assert "tembory-redact" in installed.tembory("plugins", "search").stdout


def test_a_missing_extra_says_what_to_install(from_wheel, project):
    serving = from_wheel.tembory("serve", check=False)
    server = json.dumps({"local": {"command": "true"}})
    said = from_wheel.run("python", "-c", MISSING, variables={"TEMBORY_MCP_SERVERS": server}).stdout

    assert (serving.returncode, "pip install '.[gateway]'" in serving.stderr) == (1, True)
    wanted = ["'.[prefect]'", "langchain", "openai-agents", "pydantic-ai-slim", "'.[embeddings]'", "'.[mcp]'"]
    assert [line.rpartition("pip install ")[2] for line in said.splitlines()] == wanted


def test_importing_and_help_load_no_extra_even_where_it_is_installed():
    loaded = set(run(sys.executable, "-c", LOADED).stdout.splitlines()[-1].split())
    assert "tembory_nodes.cli.serve" in loaded
    assert loaded & {*EXTRAS, "chardet", "httpx_sse", "py_mini_racer", "tomlkit"} == set()
    parsers = {"bs4", "lxml", "olefile", "openpyxl", "pptx", "puremagic", "pypdfium2", "python_calamine"}
    assert loaded & parsers == set()
