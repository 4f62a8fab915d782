import pytest
from hypothesis import given
from hypothesis import strategies as st

from tembory_nodes import Tembory, ToolCall, Turn
from tembory_nodes.client.open_turn import OpenTurn
from tembory_nodes.client.oversize import cut_turn, stored_bytes
from tembory_nodes.store.packing import content_hash
from tests.gateway.serving import serving
from tests.strategies import turns
from tests.support import refused, tables_holding

LIMIT, MARK = 20_000, "cut: too large to store]"
LARGE = 'a "page" ' * 20_000


@pytest.fixture(scope="module")
def gateway(database_url):
    with serving(database_url, max_turn_bytes=LIMIT) as running:
        yield running


@pytest.fixture(params=["direct", "under the gateway's own limit"])
def chat(request, project, gateway):
    if request.param == "direct":
        return Tembory(max_turn_bytes=LIMIT).conversation("chat")
    return Tembory(gateway.url, api_key=gateway.keys.create(project)).conversation("chat")


@given(turns, st.integers(1500, 6000))
def test_any_turn_is_cut_to_its_limit_and_one_that_fits_stays_whole(turn, limit):
    cut = cut_turn(turn, limit, depth=200)
    assert stored_bytes(cut) <= limit
    assert (cut.status, cut.user, cut.at) == (turn.status, turn.user, turn.at)
    assert stored_bytes(turn) > limit or content_hash(cut) == content_hash(turn)


@pytest.mark.parametrize(
    ("calls", "output"),
    [
        ([{"result": {"ref": "B-7", "page": LARGE}}], "Done."),
        ([{"result": f"B-7 {LARGE[:3000]}"}] * 40, "Done."),
        ([{"arguments": {"body": LARGE}, "result": "B-7"}], "Done."),
        ([{"result": "B-7"}], LARGE),
    ],
    ids=["a result", "many results", "arguments", "the answer"],
)
def test_a_turn_with_tool_calls_is_cut_to_fit(chat, calls, output):
    with chat.turn("Order it", key="m1") as turn:
        turn.tools, turn.output = [ToolCall(name="order", **call) for call in calls], output
    [stored] = chat.turns()
    assert (stored.input, stored.status, turn.output) == ("Order it", "completed", output)
    assert ["B-7" in str(call.result) for call in stored.tools] == [True] * len(calls)
    assert MARK in "".join(stored.texts())


def test_of_too_many_calls_the_last_are_kept_and_the_rest_counted(chat):
    with chat.turn("Order them") as turn:
        turn.tools = [ToolCall(name="order", result=number) for number in range(2000)]
    [stored] = chat.turns()
    assert [call.result for call in stored.tools] == list(range(stored.metadata["cut_tool_calls"], 2000))
    assert len(stored.tools) > 100


def test_a_draft_is_saved_and_its_turn_is_stored_when_it_fails(chat):
    turn = OpenTurn(chat._memory, "Order it", draft="run")
    turn.open(0)
    turn.tools = [ToolCall(name="order", result=LARGE)]
    turn.save()
    [draft] = chat._memory.store.drafts(chat.id, [])
    turn.close(RuntimeError("The model is down."))
    [stored] = chat.turns()
    assert (stored.status, "model is down" in stored.metadata["error"]) == ("failed", True)
    assert [kept.tools[0].result.endswith(MARK) for kept in (draft.turn, stored)] == [True, True]


def test_a_result_that_is_too_deep_is_stored_as_text(chat):
    result = "B-7"
    for _ in range(250):
        result = [result]
    with chat.turn("Order it") as turn:
        turn.tools = [ToolCall(name="order", result=result)]
    assert next(chat.turns()).tools[0].result.strip("[]") == '"B-7"'


def test_a_cut_leaves_no_piece_of_a_secret(chat, pin, database_url):
    with chat.turn("List them") as turn:
        turn.tools = [ToolCall(name="list", result=[" " * shift + pin * 2000 for shift in range(13)])]
    assert "[hidden]" in next(chat.turns()).tools[0].result[0]
    assert tables_holding(database_url, pin[:8]) == []


def test_a_plain_write_and_a_turn_without_tools_are_still_refused(chat):
    refused("limit_exceeded", chat.write, Turn(tools=[ToolCall(name="order", result=LARGE)]))
    turn = chat.open_turn("Hello")
    turn.output = LARGE
    refused("limit_exceeded", turn.finish)
    assert list(chat.turns()) == []
