"""A whole DAG runner on the public API. Run it with: python examples/dag_runner.py"""

from graphlib import TopologicalSorter

from tembory_nodes import Execution, run_node


def run_dag(nodes, edges, items, execution, credentials=None):
    """`nodes` maps a name to (type, parameters), and each edge is (source, outlet, target)."""
    feeds = {name: [(source, outlet) for source, outlet, to in edges if to == name] for name in nodes}
    order = TopologicalSorter({name: [source for source, _ in feeds[name]] for name in nodes})
    results = {}
    for name in order.static_order():
        inputs = [item for source, outlet in feeds[name] for item in results[source][outlet]]
        results[name] = run_node(
            *nodes[name],
            inputs if feeds[name] else items,
            name=name,
            execution=execution,  # Keep its id when you retry, and no turn is written twice.
            credentials=credentials,
            upstream={done: outlets.get("default", []) for done, outlets in results.items()},
        )
        if results[name].get("error") and not any(edge[:2] == (name, "error") for edge in edges):
            raise RuntimeError(results[name]["error"][0]["json"]["error"]["message"])
    return results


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
