"""Workflows in n8n's shape, from a few words."""

MEMORY, GUARD = "temboryAgentMemoryV2", "temboryActionGuardV2"


def node(name, kind, parameters=None, **settings):
    return {"name": name, "type": kind, "parameters": parameters or {}, **settings}


def workflow(nodes, *edges):
    """An edge is "A>B", or "A.outlet>B"."""
    connections = {}
    for edge in edges:
        source, target = edge.split(">")
        source, _, outlet = source.partition(".")
        groups = connections.setdefault(source, {}).setdefault(outlet or "main", [[]])
        groups[0].append({"node": target, "type": "main", "index": 0})
    return {"name": "Test", "nodes": nodes, "connections": connections}


def booking(log, crash_once=None):
    """Opens a turn, books under the guard, answers and writes the turn. It can crash after the booking."""
    nodes = [
        node("Open", MEMORY, {"operation": "open", "waitTimeout": 2000}),
        node("Claim", GUARD, {"tool": "book", "arguments": {"slot": "={{ $json.slot }}"}}),
        node("Book", "effect", {"log": str(log), "line": "={{ $json.sessionId }} {{ $json.slot }}"}),
        node("Report", GUARD, {"operation": "report", "result": "={{ $json.result }}"}),
        node("Answer", "effect", {"log": f"{log}.answers", "crashOnce": crash_once and str(crash_once)}),
        node("Write", MEMORY, {"operation": "write", "output": "=Booked {{ $json.guard.result.ref }}."}),
    ]
    edges = [
        "Open>Claim",
        "Claim>Book",
        "Book>Report",
        "Report>Answer",
        "Claim.repeat>Answer",
        "Answer>Write",
    ]
    return workflow(nodes, *edges)
