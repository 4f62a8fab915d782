"""What the chat node takes from its item and parameters: documents, history and the system prompt."""

from collections.abc import Mapping
from typing import Any

from tembory_nodes.chat.documents.attached import Document, DocumentReader
from tembory_nodes.chat.history import read_history
from tembory_nodes.chat.variables import RunTool, expand
from tembory_nodes.contract.errors import AccessDenied, InvalidInput, NotFound
from tembory_nodes.contract.settings import Settings
from tembory_nodes.messages.types import ChatModel, Item
from tembory_nodes.nodes.chat.parameters import ChatParameters
from tembory_nodes.plugins.node import Piece, Step
from tembory_nodes.providers.models import HttpModel, connect
from tembory_nodes.providers.presets import Preset


def host_settings(step: Step[Any]) -> Settings:
    """Loaded at most once for all items, and not at all for a plain prompt."""
    if Settings not in step.shared:
        step.shared[Settings] = Settings.load()
    settings: Settings = step.shared[Settings]
    return settings


def model_for(step: Step[ChatParameters], parameter: str, given: str | Preset | None) -> ChatModel:
    """An item may pick a preset by name. It must not get to say where a key is sent."""
    model = connect(given, step.credentials)
    if isinstance(given, Preset) and given.base_url:
        written_out = step.pieces(f"{parameter}.provider")  # Empty if an expression gave the object.
        keyed = given.credential or (isinstance(model, HttpModel) and model.endpoint.has_key)
        if keyed and not written_out:
            raise AccessDenied(
                f"The {parameter} comes from an expression, so it can't send a key to a baseUrl of its own. "
                "Write the preset out on the node, or have the expression give a preset's name."
            )
    return model


def documents(step: Step[ChatParameters], preset: Preset) -> list[Document]:
    name = step.parameters.input_variable
    if not step.parameters.use_input_variable:
        return []
    given = _variable(step, name)
    if given is None and name in step.binary:
        given = step.binary[name]
    if given is None or given == "":
        raise NotFound(
            f"The item holds no document in {name!r}. Check inputVariable, or pass [] for none.",
            code="document_not_found",
        )
    attached = _reader(step).read_all(given)
    if not preset.images and (image := next((found for found in attached if found.image), None)):
        raise InvalidInput(
            f"{image.name} is an image, and this preset takes none. Run OCR first, or use another preset.",
            code="document_has_no_text",
        )
    return attached


def earlier_entries(step: Step[ChatParameters]) -> list[Item]:
    name = step.parameters.history_variable
    return read_history(_variable(step, name)) if name else []


def system_prompt(step: Step[ChatParameters], preset: Preset, run_tool: RunTool) -> str:
    """Variables expand only in what the workflow's author or the host wrote."""
    is_inline = isinstance(step.parameters.preset, Preset)
    first = _pieces(step, "preset.context", preset.context) if is_inline else [Piece(preset.context, True)]
    if path := step.parameters.context_file:
        authored = all(piece.authored for piece in _pieces(step, "contextFile", path))
        second = [Piece(_reader(step).read_context(path, from_item=not authored).strip(), authored)]
    else:
        second = _pieces(step, "context", step.parameters.context)
    user = step.execution.user
    texts = (
        "".join(expand(piece.text, user, run_tool) if piece.authored else piece.text for piece in pieces)
        for pieces in (first, second)
    )
    return "\n".join(filter(None, texts))


def _pieces(step: Step[ChatParameters], parameter: str, resolved: str) -> list[Piece]:
    return (step.pieces(parameter) or [Piece(resolved, False)]) if resolved else []


def _reader(step: Step[ChatParameters]) -> DocumentReader:
    return DocumentReader(host_settings(step).max_document_bytes, step.parameters.skip_scanned_pages)


def _variable(step: Step[ChatParameters], name: str) -> Any:
    """A field of the item, or else a variable of the execution, by name or dotted path."""
    for value in (step.json, step.execution.variables):
        found: Any = value
        for part in [name] if name in value else name.split("."):
            found = found.get(part) if isinstance(found, Mapping) else None
        if found is not None:
            return found
    return None
