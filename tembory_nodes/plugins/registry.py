"""Finds plugins and what they offer. Each loads on its own, so a broken one takes no other down."""

import difflib
import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import pluggy

from tembory_nodes.contract.errors import NotFound, PluginError
from tembory_nodes.contract.turns import Turn
from tembory_nodes.plugins import hooks
from tembory_nodes.plugins.node import Node, as_node

logger = logging.getLogger(__name__)


class Offer(NamedTuple):
    plugin: str
    value: Any


class Registry:
    """Holds the given entry points, which load on first use, and any plugins registered by hand."""

    def __init__(self, installed: Iterable[EntryPoint] = ()) -> None:
        self._manager = pluggy.PluginManager(hooks.ENTRY_POINT_GROUP)
        self._manager.add_hookspecs(hooks)
        self._unloaded = sorted(installed, key=lambda point: point.name)
        self._broken: dict[str, PluginError] = {}
        self._broken_redactors: set[str] = set()
        self._claims: dict[str, list[Offer]] | None = None
        self._redactors: list[pluggy.HookImpl] | None = None
        self._notice_hooks: list[Offer] | None = None
        self._lock = threading.RLock()

    def register(self, plugin: object, name: str) -> None:
        """Add a module or object with hook implementations. Raises PluginError if it doesn't fit."""
        needed = getattr(plugin, "TEMBORY_PLUGIN_API", hooks.PLUGIN_API)
        if needed != hooks.PLUGIN_API:
            raise PluginError(
                f"The plugin '{name}' needs plugin API {needed}, and this is {hooks.PLUGIN_API}. "
                "Install versions that match.",
                code="incompatible_plugin",
                plugin=name,
            )
        with self._lock:
            if self._manager.has_plugin(name) or self._manager.is_registered(plugin):
                raise PluginError(f"The plugin '{name}' is registered already.", plugin=name)
            try:
                self._manager.register(plugin, name)
                self._manager.check_pending()
            except pluggy.PluginValidationError as error:
                self._manager.unregister(name=name)
                raise _failure(name, error) from error
            self._claims = self._redactors = self._notice_hooks = None

    def unregister(self, name: str) -> None:
        with self._lock:
            self._manager.unregister(name=name)
            self._broken.pop(name, None)
            self._broken_redactors.discard(name)
            self._claims = self._redactors = self._notice_hooks = None

    def node(self, name: str) -> Node[Any]:
        """Raises NotFound, or PluginError if two plugins claim the name."""
        claims = self._node_claims()
        if name not in claims:
            close = difflib.get_close_matches(name, claims, n=1)
            hint = f"Did you mean '{close[0]}'?" if close else f"The nodes are: {', '.join(sorted(claims))}."
            message = " ".join([f"No node is named '{name}'.", hint, *map(str, self._broken.values())])
            raise NotFound(message, code="unknown_node", node=name)
        if len(claims[name]) > 1:
            raise _conflict("node", name, claims[name])
        node: Node[Any] = claims[name][0].value
        return node

    def nodes(self) -> list[Offer]:
        """Every usable node with its plugin, by name."""
        claims = sorted(self._node_claims().items())
        return [offers[0] for name, offers in claims if len(offers) == 1 and offers[0].value.name == name]

    def tools(self) -> list[Offer]:
        return self._collect("register_tools", list)

    def notice_hooks(self) -> list[Offer]:
        """Each plugin's function that takes a notice."""
        if (offers := self._notice_hooks) is None:
            with self._lock:
                offers = self._notice_hooks = [
                    Offer(each.plugin_name, partial(_call, each))
                    for each in self._implementations("receive_notice")
                ]
        return offers

    def provider(self, name: str) -> Callable[..., Any] | None:
        """The factory that a plugin offers under this name, if any."""
        return _only("provider", name, self._functions("register_providers"))

    def n8n_node(self, type: str) -> Callable[..., Any] | None:
        """The function that a plugin offers for this type of sub-node, if any."""
        return _only("n8n node", type, self._functions("register_n8n_nodes"))

    def n8n_types(self) -> list[str]:
        return sorted({offer.value[0] for offer in self._functions("register_n8n_nodes")})

    def provider_names(self) -> list[str]:
        return sorted({offer.value[0] for offer in self._functions("register_providers")})

    def problems(self) -> list[PluginError]:
        """The plugins that failed to load, and the node names that are claimed twice."""
        claims = self._node_claims()
        conflicts = [_conflict("node", name, offers) for name, offers in claims.items() if len(offers) > 1]
        return [*self._broken.values(), *conflicts]

    @property
    def has_redactors(self) -> bool:
        return bool(self._implementations("redact_turn") or self._broken_redactors)

    def redact(self, turn: Turn) -> Turn:
        """Pass a turn through every redactor. If one fails, or failed to load, so does the write."""
        if (redactors := self._redactors) is None:
            redactors = self._redactors = self._implementations("redact_turn")
        for plugin in self._broken_redactors:
            message = f"Nothing was stored, since it could not be redacted. {self._broken[plugin]}"
            raise PluginError(message, code="redaction_failed", plugin=plugin)
        for redactor in redactors:
            turn = _redacted(redactor, turn)
        return turn

    def _functions(self, hook: str) -> list[Offer]:
        return self._collect(hook, lambda by_name: dict(by_name).items())

    def _node_claims(self) -> dict[str, list[Offer]]:
        if (claims := self._claims) is not None:
            return claims
        with self._lock:
            claims = {}
            for offer in self._collect("register_nodes", lambda nodes: map(as_node, nodes)):
                for name in {offer.value.name, *offer.value.aliases}:
                    claims.setdefault(name, []).append(offer)
            self._claims = claims
            return claims

    def _collect(self, hook: str, unpack: Callable[[Any], Iterable[Any]]) -> list[Offer]:
        offers: list[Offer] = []
        for implementation in self._implementations(hook):
            plugin = implementation.plugin_name
            with self._isolating(plugin):
                offers += [Offer(plugin, value) for value in unpack(implementation.function() or ())]
        return offers

    def _implementations(self, hook: str) -> list[pluggy.HookImpl]:
        with self._lock:
            for point in list(self._unloaded):
                # Our own plugin offers only nodes, and importing them would slow every first write.
                is_ours = point.module.startswith("tembory_nodes.")
                if point in self._unloaded and (hook == "register_nodes" or not is_ours):
                    self._unloaded.remove(point)
                    self._load(point)
            caller: pluggy.HookCaller = getattr(self._manager.hook, hook)
            return caller.get_hookimpls()[::-1]  # pluggy's order of calling

    def _load(self, point: EntryPoint) -> None:
        taken = self._manager.has_plugin(point.name) or point.name in self._broken
        name = f"{point.name} ({point.value})" if taken else point.name
        with self._isolating(name):
            self.register(point.load(), name)
        if name in self._broken and _defines_redactor(point.module):
            self._broken_redactors.add(name)

    @contextmanager
    def _isolating(self, plugin: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            if plugin not in self._broken:
                named = isinstance(error, PluginError) and "plugin" in error.facts
                self._broken[plugin] = error if named else _failure(plugin, error)  # type: ignore[assignment]
                logger.warning("%s", self._broken[plugin])


def _defines_redactor(module: str) -> bool:
    """Whether a plugin that can't be imported has a redactor, judged by its package's source."""
    if (spec := find_spec(module.partition(".")[0])) is None:
        return False
    folders = spec.submodule_search_locations or ()
    files = [path for folder in folders for path in Path(folder).rglob("*.py")] or [Path(spec.origin or "")]
    return any(path.is_file() and b"def redact_turn(" in path.read_bytes() for path in files)


def _call(implementation: pluggy.HookImpl, argument: Any) -> Any:
    """Call a hook's implementation, which may leave its one argument out."""
    return implementation.function(*(argument for _ in implementation.argnames))


def _redacted(redactor: pluggy.HookImpl, turn: Turn) -> Turn:
    plugin, cause = redactor.plugin_name, None
    try:
        redacted = _call(redactor, turn)
        if isinstance(redacted, Turn | None):
            return redacted or turn
        what = f"returned a {type(redacted).__name__}, not a Turn"
    except Exception as error:  # Its text may quote the very data that was to be hidden.
        what, cause = f"raised {type(error).__name__}", error
    raise PluginError(
        f"The turn was not stored: redact_turn of the plugin '{plugin}' {what}. Mend or uninstall the plugin.",
        code="redaction_failed",
        plugin=plugin,
    ) from cause


def _failure(plugin: str, error: BaseException) -> PluginError:
    cause = str(error) if isinstance(error, PluginError) else f"{type(error).__name__}: {error}"
    return PluginError(
        f"The plugin '{plugin}' failed to load ({cause.rstrip('.')}). Mend or uninstall it.",
        code="broken_plugin",
        plugin=plugin,
    )


def _only(kind: str, name: str, functions: list[Offer]) -> Callable[..., Any] | None:
    offers = [offer for offer in functions if offer.value[0] == name]
    if len(offers) > 1:
        raise _conflict(kind, name, offers)
    return offers[0].value[1] if offers else None


def _conflict(kind: str, name: str, offers: list[Offer]) -> PluginError:
    plugins = sorted(offer.plugin for offer in offers)
    return PluginError(
        f"The plugins {' and '.join(map(repr, plugins))} both claim the {kind} name '{name}'. Uninstall one.",
        code="name_conflict",
        plugins=plugins,
    )


@cache
def registry() -> Registry:
    """The process's registry, over every installed plugin."""
    return Registry(entry_points(group=hooks.ENTRY_POINT_GROUP))
