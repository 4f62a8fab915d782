"""At every entry, a turn is one connected trace that holds none of its text."""

import pytest

from tembory_nodes.testing import Call, Reply
from tests.guarantees.drivers import ProxyChat

BOOK = Call("book", {"item": "Zebra-1"})


def test_a_turn_is_one_connected_trace_without_its_text(entry, model, desk, telemetry):
    desk.conversation = "zebra@example.com"
    model.plans["Book my zebra"] = [BOOK, BOOK, Reply("Your zebra is booked.", cached_tokens=4)]
    model.plans["Feed my zebra"] = [Reply("No zebra here.", status=400)]
    with telemetry.span("host"):
        entry.answer("Book my zebra", "zebra-m1")

    ours = [span for span in telemetry.all_ended() if span.name != "host"]
    # This client of the proxy sends no context, so the first request's turn is the root.
    root = "invoke_agent" if isinstance(entry, ProxyChat) else "host"
    assert {[*telemetry.above(span), span.name][0] for span in ours} == {root}
    assert len({span.context.trace_id for span in ours}) == 1
    [agent] = set(telemetry.values("invoke_agent", "gen_ai.agent.name"))
    assert bool(agent) == (type(entry).__name__ in ("ChatNode", "N8nAgent", "AgentsSdk", "PydanticAi"))
    turn = f"invoke_agent {agent}" if agent else "invoke_agent"
    for name in ("tembory.wait", "tembory.read", "execute_tool book", "tembory.write"):
        assert {turn in telemetry.above(span) for span in telemetry.named(name)} == {True}, name
    assert telemetry.values("execute_tool", "tembory.guard.decision") == ["allowed", "repeat"]
    assert telemetry.totals("tembory.guard.decisions", "tembory.guard.decision") == {
        "allowed": 1,
        "repeat": 1,
    }
    *earlier, last = telemetry.values("invoke_agent", "tembory.turn.outcome")
    assert (set(earlier) - {"handed_over"}, last) == (set(), "completed")
    assert telemetry.counts("tembory.turn.duration", "tembory.turn.outcome") == {"completed": 1}
    assert telemetry.totals("tembory.tool.outcomes", "tembory.tool.outcome") == {"succeeded": 1}
    assert [span.name for span in ours if not span.status.is_ok] == []
    if type(entry).__name__ not in (
        "Turn",
        "Aturn",
        "GatewayClient",
        "Nodes",
    ):  # Those call the model themselves.
        assert telemetry.values("chat ", "gen_ai.usage.cache_read.input_tokens") == [0, 0, 4]
        assert {telemetry.above(span)[-1] for span in telemetry.named("chat ")} == {turn}
        reasons = telemetry.values("chat ", "gen_ai.response.finish_reasons")
        assert reasons == [("tool_call",), ("tool_call",), ("stop",)]
        assert all(telemetry.values("chat ", "gen_ai.response.id"))
        assert all(telemetry.values("chat ", "gen_ai.response.model")) or type(entry).__name__ == "AgentsSdk"
        assert telemetry.totals("gen_ai.client.token.usage", "gen_ai.token.type") == {
            "input": 30,
            "output": 15,
        }

    with pytest.raises(Exception, match="400"):
        entry.answer("Feed my zebra", "zebra-m2")
    assert telemetry.values("invoke_agent", "error.type")[-1]
    assert "zebra" not in telemetry.text().lower()
