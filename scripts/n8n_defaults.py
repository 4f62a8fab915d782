"""Writes the table of n8n's default resources and operations, from an installed n8n.

python scripts/n8n_defaults.py path/to/node_modules
"""

import json
import operator
import sys
from pathlib import Path

TABLE = Path(__file__).parent.parent / "tembory_nodes/n8n/kinds/defaults.json"
PACKAGES = ("n8n-nodes-base", "@n8n/n8n-nodes-langchain")
COMPARISONS = {"eq": "eq", "not": "ne", "gt": "gt", "gte": "ge", "lt": "lt", "lte": "le"}


def matches(value, condition):
    if not isinstance(condition, dict):
        return value == condition
    [(name, bound)] = condition["_cnd"].items()
    return getattr(operator, COMPARISONS[name])(value, bound)


def shown(node, name, known):
    """The fields of this name that the editor may show. A condition on anything unknown counts as met."""

    def verdicts(field, rule):
        conditions = field.get("displayOptions", {}).get(rule, {})
        return [
            any(matches(known[key], each) for each in conditions[key]) for key in conditions if key in known
        ]

    fields = (field for field in node["properties"] if field["name"] == name)
    return [field for field in fields if all(verdicts(field, "show")) and not any(verdicts(field, "hide"))]


def default_of(fields):
    return "|".join(dict.fromkeys(str(field["default"]) for field in fields))


def defaults(node, version):
    known = {"@version": version}
    fields = shown(node, "resource", known)
    resources = [
        each["value"] for field in fields for each in field.get("options", [{"value": field["default"]}])
    ]
    operations = {
        resource: default_of(shown(node, "operation", known | {"resource": resource}))
        for resource in resources or [""]
    }
    return [default_of(fields), {resource: name for resource, name in operations.items() if name}]


def main(modules):
    versions = {}
    for package in PACKAGES:
        for node in json.loads((modules / package / "dist/types/nodes.json").read_text("utf-8")):
            numbers = node["version"] if isinstance(node["version"], list) else [node["version"]]
            for number in numbers if node.get("usableAsTool") else ():
                versions.setdefault(node["name"], {})[number] = defaults(node, number)
    lines = []
    for name, by_number in sorted(versions.items()):
        changes = []
        for number, found in sorted(by_number.items()):
            if not changes or changes[-1][1:] != found:
                changes.append([number, *found])
        if any(operations for _, _, operations in changes):
            lines.append(f'"{name}":{json.dumps(changes, separators=(",", ":"))}')
    release = json.loads((modules / "n8n/package.json").read_text("utf-8"))["version"]
    source = f"The node descriptions of n8n {release}, read by scripts/n8n_defaults.py"
    row = "[from this version on, the default resource, the default operation of each resource]"
    nodes = ",\n".join(lines)
    TABLE.write_text(f'{{"source":"{source}",\n"row":"{row}",\n"nodes":{{\n{nodes}\n}}}}\n', "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
