import json

import pytest

from tembory_nodes.cli import main
from tembory_nodes.testing import ScriptedModel

TOOLS = '''
from pydantic import BaseModel

class Mail(BaseModel):
    port: int

def send_mail(to: str, settings: Mail):
    """Send an invoice or a reminder."""

def find_invoice(number: str):
    """Look one up by its number."""

def weather(city: str):
    """Tomorrow's forecast."""
'''


@pytest.fixture
def tools(tmp_path, monkeypatch, capsys):
    (tmp_path / "mine.py").write_text(TOOLS)
    (tmp_path / "t.toml").write_text(
        'tool_functions = ["mine.py:send_mail", "mine.py:find_invoice", "mine.py:weather"]'
    )
    monkeypatch.setenv("TEMBORY_CONFIG", str(tmp_path / "t.toml"))

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(["tools", *arguments])
        return ended.value.code, "".join(capsys.readouterr())

    return run


def test_search_puts_a_match_in_the_name_first(tools):
    assert [tool["name"] for tool in json.loads(tools("search", "Invoices", "--json")[1])] == [
        "find_invoice",
        "send_mail",
    ]
    assert "weather" in tools("search")[1]
    assert "No tool matches" in tools("search", "piano")[1]


def test_suggest_keeps_only_tools_that_exist(tools, monkeypatch):
    chosen = [{"name": "teleport", "reason": "Quick."}, {"name": "send_mail", "reason": "To remind them."}]
    with ScriptedModel([json.dumps({"tools": chosen}), "No idea."]) as model:
        monkeypatch.setenv("TEMBORY_PRESETS", json.dumps({"default": model.preset()}))
        [suggested] = json.loads(tools("suggest", "Chase late payers", "--json")[1])
        assert tools("suggest", "Chase late payers")[0] == 1
    assert suggested.items() >= chosen[1].items()
    assert "Tomorrow's forecast." in model.requests[0].messages[0]["content"]


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["send_mail", "--settings", '{"port": 25}'], 0, "send_mail: valid"),
        (["send_mail", "--settings", '{"port": "high"}'], 1, "port: Input should be a valid integer"),
        (["send_mail", "--settings", "{"], 1, "not valid JSON"),
        (["sendmail"], 1, "Did you mean 'send_mail'?"),
    ],
)
def test_validate_names_what_is_wrong(tools, arguments, code, said):
    status, output = tools("validate", *arguments)
    assert (status, said in output) == (code, True)


def test_validate_reads_a_nodes_list(tools, tmp_path):
    (tmp_path / "list.json").write_text(
        '["weather", {"name": "send_mail", "enabled": false}]', encoding="utf-8-sig"
    )
    assert tools("validate", str(tmp_path / "list.json")) == (
        0,
        "weather: valid\nsend_mail: disabled, not checked\n",
    )
