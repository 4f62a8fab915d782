"""Parameters that would be taken quietly, and then not do what their author meant."""

import pytest

from tembory_nodes import run_node
from tembory_nodes.testing import ScriptedModel
from tests.chat.support import answer
from tests.support import refused


@pytest.mark.parametrize(
    ("parameters", "said"),
    [
        ({"outputSchema": {"name": "string", "total": "number"}}, "not an example"),
        ({"useInputVariable": True}, "'inputVariable' is required"),
        ({"preset": {"provider": "openai", "apiKey": "sk-1"}}, "as a credential"),
    ],
)
def test_they_are_refused_before_any_item_runs(parameters, said):
    given = {"text": "Hi", "dataVariable": "answer", **parameters}
    assert said in str(refused("invalid_parameter", run_node, "temboryAiChat", given, []))


@pytest.mark.parametrize(
    ("parameters", "said"),
    [({"text": "{{ $json.question }}"}, "Start it with ="), ({"inputVariable": "doc"}, "no document")],
)
def test_what_may_be_meant_runs_with_a_warning(parameters, said, caplog):
    with ScriptedModel(["ok"]) as model:
        answer(model, **parameters)
    assert said in caplog.text
