"""A whole DAG runner on the public API. Run it with: python examples/dag_runner.py"""

from graphlib import TopologicalSorter

from tembory_nodes import Execution, run_node


def run_dag(nodes, edges, items, execution, credentials=None):
    """`nodes` maps a name to (type, parameters), and each edge is (source, outlet, target)."""
    results = {}
    try:
        run_nodes(nodes, edges, items, execution, credentials, results)
    finally:
        free_open_turns(results, execution, credentials)
    return results


def run_nodes(nodes, edges, items, execution, credentials, results):
    feeds = {name: [(source, outlet) for source, outlet, to in edges if to == name] for name in nodes}
    order = TopologicalSorter({name: [source for source, _ in feeds[name]] for name in nodes})
    produced = {}
    for name in order.static_order():
        inputs = [item for source, outlet in feeds[name] for item in results[source][outlet]]
        inputs = inputs if feeds[name] else items
        # Keep the execution's id when you retry, and no turn is written twice.
        host = {"name": name, "execution": execution, "credentials": credentials, "upstream": produced}
        results[name] = run_node(*nodes[name], inputs, **host)
        produced[name] = [item for outputs in results[name].values() for item in outputs]
        for place, item in enumerate(produced[name]):  # For $('Node').item
            item["origins"] = {**inputs[item["pairedItem"]["item"]].get("origins", {}), name: place}
        for outlet in ("error", "busy", "inProgress"):  # These items have not been processed.
            if results[name].get(outlet) and not any(edge[:2] == (name, outlet) for edge in edges):
                cause = results[name][outlet][0]["json"].get("error", "")
                raise RuntimeError(f"An item left {name} by the unconnected outlet {outlet}. {cause}")


def free_open_turns(results, execution, credentials):
    """Store as failed the turns that a crash or a missing `write` has left open. Written turns stay as they are."""
    items = (item["json"] for outlets in results.values() for outputs in outlets.values() for item in outputs)
    latest = {item["temboryTurn"]["token"]: item["temboryTurn"] for item in items if "temboryTurn" in item}
    tickets = [{"temboryTurn": ticket} for ticket in latest.values()]
    failed = {"operation": "write", "status": "failed"}
    run_node("temboryAgentMemoryV2", failed, tickets, execution=execution, credentials=credentials)


NODES = {
    "Save": ("temboryAgentMemoryV2", {"operation": "write", "output": "Noted."}),
    "Recall": ("temboryAgentMemoryV2", {"resultFilter": "context", "advanced": {"format": "text"}}),
}
EDGES = [("Save", "default", "Recall"), ("Save", "duplicate", "Recall")]

if __name__ == "__main__":
    message = {"json": {"sessionId": "dag-example", "chatInput": "My order number is 4417."}}
    execution = Execution()
    for attempt in ("First run", "Retry"):
        results = run_dag(NODES, EDGES, [message], execution)
        print(f"{attempt}:\n{results['Recall']['default'][0]['json']['memory']}\n")
