"""Facts and pending items that code or an agent sets directly."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.turns import Turn
from tembory_nodes.contract.values import as_text, check_name, to_json_value
from tembory_nodes.memory.snapshots import changing
from tembory_nodes.plugins.registry import registry
from tembory_nodes.store import Store
from tembory_nodes.store.types import Fact, FactKind, Underway

FactScope = Literal["conversation", "user"]


@dataclass(eq=False, repr=False)
class Facts:
    _store: Store
    _project: str
    _conversation: str
    _user: str | None
    _kind: FactKind
    _underway: Callable[[], Underway | None]
    _budget_chars: int | None = None

    def set(self, key: str, value: Any, *, scope: FactScope = "conversation") -> None:
        """Set or correct a fact. The old value stays in its history.

        Raises LimitExceeded if the facts would take more than half of the project's budget.
        """
        text = as_text(to_json_value(value))
        if value is None or not text.strip():
            raise InvalidInput(f"A {self._kind} needs a value. To remove one, forget it.")
        self._change(key, registry().redact(Turn(input=text)).input, scope)

    def forget(self, key: str, *, scope: FactScope = "conversation") -> bool:
        """Remove a fact with its history, so that no summary of old turns brings it back. False if there was none."""
        return self._change(key, None, scope)

    def current(self) -> dict[str, str]:
        facts = sorted(self._store.facts(self._conversation, self._user), key=lambda fact: fact.at)
        return {fact.key: fact.value or "" for fact in facts if fact.kind == self._kind}

    def history(self, key: str) -> list[Fact]:
        """Every value that the key has had, oldest first."""
        facts = self._store.facts(self._conversation, self._user, history=True)
        return [fact for fact in facts if (fact.kind, fact.key) == (self._kind, key)]

    def _change(self, key: str, value: str | None, scope: FactScope) -> bool:
        if scope not in ("conversation", "user"):
            raise InvalidInput(f"There is no scope {scope!r}. Use 'conversation' or 'user'.")
        key = check_name(key, "key", 200).strip()
        with changing(self._project):
            return self._store.change_fact(
                self._conversation,
                self._kind,
                key,
                value,
                self._user,
                scope,
                self._underway(),
                self._budget_chars,
            )
