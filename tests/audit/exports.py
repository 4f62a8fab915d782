"""Builds workflow exports."""

from pathlib import Path

AI = "@n8n/n8n-nodes-langchain."
BASE = "n8n-nodes-base."
SHOP = Path(__file__).parents[2] / "examples/n8n/shop-agent.json"


def node(name, node_type, parameters=None, version=1.3, **fields):
    full_type = node_type if "." in node_type else AI + node_type
    return {"name": name, "type": full_type, "typeVersion": version, "parameters": parameters or {}, **fields}


def mail(name="Send Mail", **fields):
    return node(name, f"{BASE}gmailTool", {"message": "={{ $fromAI('Message') }}"}, 2.1, **fields)


def memory(key):
    return node("Memory", "memoryBufferWindow", {"sessionIdType": "customKey", "sessionKey": key})


def export(*attached, links=(), others=(), version=2.2, system="Help.", **agent_fields):
    """An agent with these sub-nodes and a model. A link is (from, to, port) or (from, to, port, output)."""
    agent = node("Agent", "agent", {"options": {"systemMessage": system}}, version, **agent_fields)
    if not any(port_of(each) == "ai_languageModel" for each in attached):
        attached = (*attached, node("Model", "lmChatOpenAi", version=1.2))
    connections = {}
    for source, target, port, *output in [
        *((each["name"], "Agent", port_of(each)) for each in attached),
        *links,
    ]:
        outputs = connections.setdefault(source, {}).setdefault(port, [[], []])
        outputs[output[0] if output else 0].append({"node": target, "type": port, "index": 0})
    return {"id": "w1", "name": "Desk", "nodes": [agent, *attached, *others], "connections": connections}


def port_of(sub_node):
    short = sub_node["type"].rpartition(".")[2]
    return "ai_memory" if "emory" in short else "ai_languageModel" if short.startswith("lm") else "ai_tool"
