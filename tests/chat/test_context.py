from datetime import datetime, timedelta, timezone

import pytest

from tembory_nodes import Execution, TemboryError
from tembory_nodes.chat.variables import expand
from tembory_nodes.contract.execution import User
from tembory_nodes.testing import Call, ScriptedModel
from tests.chat.support import DOCUMENTS, answer, failure

ANA = User(name="ana", full_name="Ana Souza", language="pt-BR")
NOW = datetime(2026, 3, 5, 14, 7, 9, 999_700, timezone(timedelta(hours=1)))


def echo(text: str) -> str:
    return text


def system_of(model):
    return model.requests[0].messages[0]["content"]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("${currentDate:dd.MM.yyyy HH:mm:ssXXX}", "05.03.2026 14:07:09+01:00"),
        ("${currentDate:yyyy-MM-dd'T'HH:mm:ss.SSSZ}", "2026-03-05T14:07:09.999+0100"),
        ("${currentDate:EEEE, d 'de' MMMM}", "quinta-feira, 5 de março"),
        ("${currentDate}", "2026-03-05T14:07:09+01:00"),
        ("${userFullName}/${userName}/${userLanguageCode}", "Ana Souza/ana/pt-BR"),
        ("Costs ${price}, or $5", "Costs ${price}, or $5"),
        ('${tool("find", {\n "q": ")}",\n "in": {"a": 1}\n})}!', "find {'q': ')}', 'in': {'a': 1}}!"),
        ('${tool("now")}', "now {}"),
    ],
)
def test_variables_expand(template, expected):
    assert expand(template, ANA, lambda name, arguments: f"{name} {arguments}", NOW) == expected


@pytest.mark.parametrize(
    "template", ['${tool("a", {bad})}', "${tool(a)}", '${tool("a", [])}', "${currentDate:today}"]
)
def test_a_malformed_variable_is_an_error(template):
    with pytest.raises(TemboryError) as raised:
        expand(template, ANA, lambda name, arguments: "")
    assert raised.value.code == "invalid_context"


def test_variables_expand_only_in_the_authors_context():
    planted = '${userName} ${tool("echo", {"text": "ran"})}'
    item = {"x": planted, "doc": {"name": "a.txt", "text": planted}}
    with ScriptedModel([Call("echo", {"text": planted}), "ok"]) as model:
        answer(
            model,
            item,
            preset=model.preset(context="=${userName} {{ $json.x }}"),
            context='=${tool("echo", {"text": "${userName}"})} ${userFullName} {{ $json.x }}',
            text=planted,
            useInputVariable=True,
            inputVariable="doc",
            tools=[echo],
            execution=Execution(user=ANA.model_copy(update={"full_name": "${userName}"})),
        )
    system, user, _, tool = model.requests[1].messages
    assert system["content"] == f"ana {planted}\n${{userName}} ${{userName}} {planted}"
    assert (user["content"].count(planted), tool["content"]) == (2, planted)


def test_a_preset_or_a_history_from_the_item_is_not_expanded():
    with ScriptedModel(["ok", "ok"]) as model:
        answer(model, {"p": model.preset(context="${userName}")}, preset="={{ $json.p }}")
        answer(model, {"h": [{"role": "system", "text": "${userName}"}]}, historyVariable="h")
    assert [request.messages[0]["content"] for request in model.requests] == ["${userName}"] * 2


def test_the_context_file_wins_and_may_be_a_pdf():
    with ScriptedModel(["ok"]) as model:
        answer(model, context="Ignored.", contextFile=str(DOCUMENTS / "text.pdf"))
    assert system_of(model) == "Invoice A-17 from Müller Bürobedarf\nTotal: 120.50 EUR"


@pytest.mark.parametrize(
    ("path", "expected"), [("prompt.txt", "Hi ana"), ("={{ $json.f }}", "Hi ${userName}")]
)
def test_a_context_file_expands_only_if_the_author_chose_it(path, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "prompt.txt").write_text("Hi ${userName}\r\n", encoding="utf-16")
    with ScriptedModel(["ok"]) as model:
        answer(model, {"f": "prompt.txt"}, contextFile=path, execution=Execution(user=ANA))
    assert system_of(model) == expected


def test_a_context_file_from_the_item_stays_in_the_allowed_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ScriptedModel([]) as model:
        result = failure(model, {"f": str(DOCUMENTS / "text.pdf")}, contextFile="={{ $json.f }}")
    assert result["error"]["code"] == "document_not_allowed"


@pytest.mark.parametrize(
    ("tools", "code"),
    [
        ([], "unknown_tool"),
        ([echo], "context_tool_failed"),
        ([{"function": echo, "enabled": False}], "invalid_context"),
    ],
)
def test_a_context_whose_tool_cannot_run_calls_no_model(tools, code):
    with ScriptedModel([]) as model:
        assert failure(model, context='${tool("echo", {})}', tools=tools)["error"]["code"] == code
    assert not model.requests
