"""Evaluates one expression as n8n would."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import in_utc
from tembory_nodes.n8n import expressions
from tembory_nodes.n8n.expressions.wording import zone_named
from tembory_nodes.nodes.runtime.run import as_items


def evaluate(
    expression: str,
    item: Mapping[str, Any] | None = None,
    *,
    upstream: Mapping[str, Any] | None = None,
    variables: Mapping[str, Any] | None = None,
    timezone: str = "UTC",
    now: datetime | None = None,
) -> Any:
    """The value that n8n gives a parameter such as `={{ $json.name.trim() }}`. Undefined is None.

    `upstream` has the items of earlier nodes by name, and `$('Node').item` is the first of them.
    An item is its data, or `{"json": …}`. A `now` without a time zone is in UTC.
    """
    zone_named(timezone)
    if not isinstance(item, Mapping | None):
        raise InvalidInput('The item must be an object such as {"json": {…}}.', code="invalid_item")
    if not isinstance(now, datetime | None):
        raise InvalidInput("`now` must be a datetime.")
    scope = expressions.Scope(
        as_items(item),
        nodes=_FirstItems({name: as_items(items) for name, items in (upstream or {}).items()}),
        variables=variables or {},
        now=in_utc(now or datetime.now(UTC)),
        like_n8n=True,
        timezone=timezone,
    )
    value = expressions.evaluate(expression, scope)
    return None if value is expressions.UNDEFINED else value


class _FirstItems(expressions.Upstream):
    def paired(self, node: str, item: dict[str, Any]) -> dict[str, Any]:
        return super().paired(node, {"origins": {node: 0}} | item)
