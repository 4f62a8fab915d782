from pathlib import Path

from tembory_nodes import run_node

ROOT = Path(__file__).parents[2]
DOCUMENTS = ROOT / "fixtures/documents"
PROVIDERS = ["openai-compatible", "openai-responses", "anthropic"]


def run(model, item=None, *, provider="openai-compatible", execution=None, credentials=None, **parameters):
    """The outlet by which the one item left the chat node, and the item's JSON."""
    parameters = {"preset": model.preset(provider), "text": "Hi", "dataVariable": "answer", **parameters}
    items = [{"json": item or {}}]
    outlets = run_node("temboryAiChat", parameters, items, execution=execution, credentials=credentials)
    [(outlet, [left])] = [(outlet, items) for outlet, items in outlets.items() if items]
    return outlet, left["json"]


def answer(model, item=None, **parameters):
    outlet, data = run(model, item, **parameters)
    assert outlet == "default", data
    return data["answer"]


def failure(model, item=None, **parameters):
    outlet, data = run(model, item, **parameters)
    assert outlet == "error", data
    return data["answer"]


def responses(result):
    """Each tool response in a result's history, as (is an error, text)."""
    found = [given["response"] for entry in result["history"] for given in entry.get("toolResponses", ())]
    return [(response["isError"], response["content"][0]["text"]) for response in found]
