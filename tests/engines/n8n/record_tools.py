"""Has a real n8n run each case of fixtures/n8n/tools.json, and writes down what it did.

Usage: python -m tests.engines.n8n.record_tools "N8N_COMMAND"
"""

import json
import sys
import tempfile
from pathlib import Path
from uuid import uuid4

from tembory_nodes.testing import Call, ScriptedModel
from tests.engines.n8n.tool_rig import ITEM, STAND_IN, serving, tool_node
from tests.gateway.proxy.live_n8n import running

RECORDING = Path(__file__).parents[3] / "fixtures/n8n/tools.json"
LANGCHAIN = "@n8n/n8n-nodes-langchain"


def credential(n8n, kind, data):
    made = n8n.editor("POST", "credentials", {"name": uuid4().hex, "type": kind, "data": data})
    return {kind: {"id": made["id"], "name": made["name"]}}


def workflow(path, tool, model_credential):
    def node(name, kind, version, **parameters):
        return {"name": name, "type": kind, "typeVersion": version, "parameters": parameters}

    def link(port, target):
        return {port: [[{"node": target, "type": port, "index": 0}]]}

    nodes = [
        node("Start", "n8n-nodes-base.webhook", 2, httpMethod="POST", path=path, responseMode="lastNode"),
        node("Item", "n8n-nodes-base.set", 3.4, mode="raw", jsonOutput=json.dumps(ITEM)),
        node("Agent", f"{LANGCHAIN}.agent", 2.2, options={}),
        node("Model", f"{LANGCHAIN}.lmChatOpenAi", 1, model="scripted") | {"credentials": model_credential},
        tool,
    ]
    connections = {
        "Start": link("main", "Item"),
        "Item": link("main", "Agent"),
        "Model": link("ai_languageModel", "Agent"),
        tool["name"]: link("ai_tool", "Agent"),
    }
    nodes = [each | {"position": [0, 0]} for each in nodes]
    return {"name": path, "nodes": nodes, "connections": connections, "settings": {"executionOrder": "v1"}}


def record(n8n, cases):
    def script(request):
        if request.messages[-1]["role"] == "tool":
            seen["result"] = request.messages[-1]["content"]
            return "Done."
        offer = request.body["tools"][0]["function"]
        seen["offer"] = {name: offer.get(name, "") for name in ("name", "description", "parameters")}
        return Call(offer["name"], api.aimed(case.get("arguments", {})))

    with serving() as api, ScriptedModel(script) as model:
        model_credential = credential(n8n, "openAiApi", {"apiKey": "unused", "url": model.url})
        for case in cases:
            seen, path = {}, uuid4().hex
            tool = tool_node(**api.aimed(case["node"])).fields
            for kind, data in case.get("credentials", {}).items():
                tool["credentials"] = credential(n8n, kind, data)
            api.expect(*api.aimed(case.get("replies", [])))
            n8n.publish(workflow(path, tool, model_credential))
            n8n.trigger(path, {})
            case["n8n"] = json.loads(json.dumps(seen | {"requests": api.seen()}).replace(api.host, STAND_IN))


def save(cases):
    lines = (json.dumps(case, ensure_ascii=False, separators=(",", ":")) for case in cases)
    RECORDING.write_text("[\n" + ",\n".join(lines) + "\n]\n", encoding="utf-8")


if __name__ == "__main__":
    recorded = json.loads(RECORDING.read_text(encoding="utf-8"))
    with tempfile.TemporaryDirectory() as folder, running(sys.argv[1], Path(folder)) as live:
        record(live, recorded)
    save(recorded)
