"""At every entry, an approval is announced and gets finished, and a denial's reason reaches the model."""

from tembory_nodes import Tembory
from tests.guarantees.desk import REFUND
from tests.receiver import receiving


def test_an_approval_is_announced_then_run_once_and_known_to_the_next_turn(entry, desk, model):
    model.plans["Refund it"] = model.plans["Refund it now"] = [REFUND, "I have asked."]
    entry.answer("Refund it", "m1")
    with receiving() as receiver:
        Tembory(**receiver.settings).store.deliver(None)
    [notice] = receiver.taken
    assert (notice["type"], notice["conversation"], desk.effects) == ("approval.requested", "test-chat", [])

    Tembory().approve(notice["data"]["action"], by="Mara", expected_status="needs_approval")
    worker = getattr(entry, "client", Tembory)()
    assert [action.result for action in worker.run_approved(desk.tools.values())] == ["Done with A-1."]
    assert worker.run_approved(desk.tools.values()) == []

    entry.answer("Refund it now", "m2")
    assert "Done with A-1." in model.prompts("Refund it now")[0]
    assert desk.effects == ["refund"]


def test_the_reason_of_a_denial_reaches_the_model(entry, desk, model, tembory):
    model.plans["Refund it"] = model.plans["Please"] = [REFUND, "I have asked."]
    entry.answer("Refund it", "m1")
    tembory.deny(tembory.actions("needs_approval")[0].id, reason="It was bought 90 days ago.")

    entry.answer("Please", "m2")
    assert "90 days ago" in model.prompts("Please")[0]  # From the context.
    assert "90 days ago" in str(model.requests[-1].messages[-1])  # And as the answer to its call.
    assert desk.effects == []
