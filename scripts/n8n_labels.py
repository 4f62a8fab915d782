"""Writes tembory_nodes/n8n/labels.json, the one-line labels by which n8n describes a node that is a tool.

Usage: python scripts/n8n_labels.py PATH/TO/node_modules
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

PACKAGES = ("n8n-nodes-base", "@n8n/n8n-nodes-langchain")
TARGET = Path(__file__).parent.parent / "tembory_nodes/n8n/labels.json"


def labels_of(node: dict[str, Any]) -> dict[str, Any]:
    named = defaultdict(list)
    for each in node["properties"]:
        named[each["name"]].append(each)
    labels: dict[str, Any] = {"about": node["description"]}
    if named["toolDescription"]:
        labels["default"] = named["toolDescription"][0]["default"]
    elif named["resource"] or named["operation"]:
        labels["automatic"] = True
    if named["resource"]:
        actions: dict[str, Any] = {}
        for operation in named["operation"]:
            options = {each["value"]: each.get("action", "") for each in operation.get("options", [])}
            for resource in operation.get("displayOptions", {}).get("show", {}).get("resource", []):
                actions.setdefault(str(resource), {operation["default"]: "", **options})
        labels |= {"app": node["defaults"]["name"], "resource": named["resource"][0]["default"]}
        labels["actions"] = actions
    return labels


def newest(node: dict[str, Any]) -> float:
    return float(max(node["version"]) if isinstance(node["version"], list) else node["version"])


def main(modules: Path) -> None:
    versions = defaultdict(list)
    for package in PACKAGES:
        for node in json.loads((modules / package / "dist/types/nodes.json").read_text()):
            if node["name"] == "agentTool":
                versions["agentTool"].append(node)
            elif node.get("usableAsTool") or node["name"] == "httpRequest":
                versions[f"{node['name']}Tool"].append(node)
    lines = []
    for name, nodes in sorted(versions.items()):
        *older, latest = sorted(nodes, key=newest)
        labels = labels_of(latest)
        if changed := [{"until": newest(n), **labels_of(n)} for n in older if labels_of(n) != labels]:
            labels["older"] = changed
        lines.append(f'"{name}":{json.dumps(labels, ensure_ascii=False, separators=(",", ":"))}')
    TARGET.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
