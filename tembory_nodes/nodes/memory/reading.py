"""The context for a step, read once per execution until something changes."""

from typing import Any

from tembory_nodes.client import Conversation, Tembory
from tembory_nodes.contract.context import Context, Format
from tembory_nodes.memory.snapshots import read_once
from tembory_nodes.nodes.memory.content import input_of
from tembory_nodes.nodes.memory.parameters import MemoryParameters
from tembory_nodes.nodes.store_node import Answer
from tembory_nodes.nodes.tickets import ticket_of
from tembory_nodes.plugins.node import Step, digest
from tembory_nodes.providers.models import connect


def context_answer(step: Step[MemoryParameters], tembory: Tembory, chat: Conversation) -> Answer:
    given = step.parameters
    only_history = given.history_variable and "format" not in given.advanced.model_fields_set
    shape: Format = "history" if only_history else given.advanced.format
    context = _read(step, tembory, chat, shape)
    result: dict[str, Any] = {"context": context.payload}
    if given.advanced.diagnostics:
        result["diagnostics"] = context.diagnostics
    if not given.history_variable:
        return Answer(result)
    history = context if shape == "history" else _read(step, tembory, chat, "history")
    return Answer(result, fields={given.history_variable: history.payload})


def _read(step: Step[MemoryParameters], tembory: Tembory, chat: Conversation, shape: Format) -> Context[Any]:
    given = step.parameters
    query = (given.query if given.given("query") else input_of(step)) or None

    def read() -> Context[Any]:
        return chat.read(
            query,
            budget_chars=given.advanced.budget_chars,
            format=shape,
            objective=given.objective,
            consolidation=given.advanced.consolidation,
            summary_model=connect(given.summary_model, step.credentials) if given.summary_model else None,
            consolidation_timeout_seconds=given.consolidation_timeout / 1000,
        )

    if given.operation == "open" or ticket_of(step):
        return read()  # Another process may have written just before this turn began.
    key = (step.name, step.index, _credential_digest(tembory), chat.id, shape, query, repr(given))
    return read_once(step.execution, tembory.project, key, read)


def _credential_digest(tembory: Tembory) -> str:
    secrets = (tembory.settings.url, tembory.settings.api_key)
    return digest(*(secret.get_secret_value() if secret else "" for secret in secrets))
