"""Lists everything that users may rely on. `python -m tests.public_api` adds it to public_api.txt.

No line is ever taken out. A signature, command or node that has grown has a line for each of its forms.
"""

import dataclasses
import inspect
import re
from importlib import import_module
from itertools import takewhile
from pathlib import Path

from pydantic import BaseModel
from typer.main import get_command

from tembory_nodes.cli import COMMANDS
from tembory_nodes.contract.settings import Configured, Settings
from tembory_nodes.gateway.app import create_app
from tembory_nodes.gateway.gate import Projects
from tembory_nodes.gateway.proxy.routes import proxy_router
from tembory_nodes.nodes.builtin import register_nodes
from tembory_nodes.plugins import hooks

PINNED = Path(__file__).with_suffix(".txt")
MODULES = [
    ".engines.n8n",
    "",
    ".testing",
    ".engines.workflows",
    ".engines.prefect",
    ".engines.langchain",
    ".engines.openai_agents",
    ".engines.pydantic_ai",
]
# Nobody imports these, but the exported names hand them out.
HANDED_OUT = {
    "channels.message": ["WebhookMessage"],
    "chat.parsing": ["ParsedReply"],
    "client.open_turn": ["OpenTurn"],
    "contract.actions": ["Action", "Decision"],
    "contract.context": ["Context"],
    "contract.execution": ["User"],
    "contract.notices": ["Notice"],
    "contract.turns": ["Attachment", "Pause", "Receipt"],
    "guard.guard": ["Guard"],
    "guard.outcome": ["Outcome"],
    "memory.conversation_ids": ["ConversationId"],
    "memory.facts": ["Facts"],
    "providers.messages": ["Call", "ChatReply", "ChatRequest", "Image", "Message", "ToolSpec"],
    "store.types": ["ConversationInfo", "Fact", "ProjectSettings"],
}
# The package's own layers call these.
INTERNAL = {"Conversation.__init__", "Facts.__init__", "Guard.within", "OpenTurn.__init__", "Outcome.blocked"}
INTERNAL |= {
    "Tool.received",
    "Tembory.scratch",
    "Tembory.settings",
    "Tembory.store",
    "Tool.check",
    "Tool.run",
    "Tool.settings_model",
}
INTERNAL |= {"Guard.withdraw"}
_STEPS_OF_A_TURN = """
    any_guard aopen close cues finish_and_keep from_draft from_ticket give_up hand_over heed_pause
    identify join_burst leave open quotes read recognize_retry resumed rewind save seize state suspend
    take take_window will_look_first will_read
"""
INTERNAL |= {f"OpenTurn.{name}" for name in _STEPS_OF_A_TURN.split()}


def python_names():
    homes = {name: import_module(f"tembory_nodes{name}").__all__ for name in MODULES}
    homes |= {f".{name}": names for name, names in HANDED_OUT.items()}
    for home, names in homes.items():
        for name in names:
            value = getattr(import_module(f"tembory_nodes{home}"), name)
            yield f"python tembory_nodes{home}.{name}{signature(value)}"
            if inspect.isclass(value):
                yield from (f"python tembory_nodes{home}.{name}.{member}" for member in members(value))
    for name, hook in vars(hooks).items():
        if hasattr(hook, "tembory_nodes_spec") and inspect.isfunction(hook):
            yield f"hook {name}{signature(hook)}"


def signature(value):
    if not inspect.isfunction(value):
        return ""
    given = inspect.signature(value).parameters.values()
    bare = [parameter.replace(annotation=parameter.empty) for parameter in given if parameter.name != "self"]
    return re.sub(r"<object object at \w+>", "...", str(inspect.Signature(bare)))


def members(kind):
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    else:
        names = (
            [*kind.model_fields] if issubclass(kind, BaseModel) else [*vars(kind).get("__annotations__", ())]
        )
    ours = [name for name in names if is_ours(kind, name) and not name.startswith("_")]
    found = {name: value for name, value in vars(kind).items() if not name.startswith(("_", "model_"))}
    if "__init__" in vars(kind) and not (dataclasses.is_dataclass(kind) or issubclass(kind, BaseModel)):
        attributes = re.findall(r"self\.([a-z]\w*)(?::.*)? = ", inspect.getsource(kind.__init__))
        found |= dict.fromkeys(attributes) | {"__init__": kind.__init__}
    return ours + [
        name + signature(getattr(value, "__func__", value))
        for name, value in found.items()
        if name not in names and f"{kind.__name__}.{name}" not in INTERNAL
    ]


def is_ours(kind, field):
    bases = (base for base in kind.__mro__ if base.__module__.startswith("tembory_nodes"))
    return any(field in vars(base).get("__annotations__", ()) for base in bases)


def commands(command, path):
    spellings = ["|".join([*option.opts, *option.secondary_opts]) for option in command.params]
    yield " ".join(["command", path, *spellings])
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{path} {name}")


def routes():
    for route in proxy_router(Projects(Settings()), {}).routes:
        yield from (f"route {method} {route.path}" for method in route.methods)
    for path, methods in create_app(Settings()).openapi()["paths"].items():
        if not path.startswith("/api/store/"):
            yield from (f"route {method.upper()} {path}" for method in methods)


def setting_names():
    for name in COMMANDS:  # Between them, the commands import every group.
        import_module(f"tembory_nodes.cli.{name}")
    return sorted(name for group in Configured.__subclasses__() for name in group.model_fields)


def nodes():
    for node in register_nodes():
        yield f"node {'|'.join([node.name, *node.aliases])} -> {' '.join(node.outlets)}"
        yield from (f"node {node.name} {name}" for name in node.schema()["properties"])


def listing():
    lines = [*python_names(), *routes(), *nodes(), *(f"setting {name}" for name in setting_names())]
    for name in COMMANDS:
        lines += commands(get_command(import_module(f"tembory_nodes.cli.{name}").app), f"tembory {name}")
    return sorted(lines)


def extends(line, earlier):
    """Whether what worked by the earlier line still does: this one adds only what is optional, and moves nothing."""
    if line.startswith("node "):
        return f"{line} ".startswith(f"{earlier} ") and " -> " in earlier
    if line.startswith("command "):
        return [word for word in line.split() if word in earlier.split() or word[0] != "-"] == earlier.split()
    (name, *new), (old_name, *old) = (
        re.split(r"\(|, (?=[*a-z_]+(?:=|,|$))", one.removesuffix(")")) for one in (line, earlier)
    )
    old = [one for one in old if one]
    by_place = list(takewhile(lambda one: one[0] != "*", old))
    kept = [one for one in new if one in old or not ("=" in one or one == "*")]
    return name == old_name and new[: len(by_place)] == by_place and kept == old


def pinned():
    return PINNED.read_text(encoding="utf-8").splitlines()


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted({*pinned(), *listing()})), encoding="utf-8")
