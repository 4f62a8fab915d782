"""Pages of a list, and the links between them."""

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import parse_qsl, urlencode

from fastapi import Request

from tembory_nodes.gateway.inspector.rendering import link

# A cursor only leads forwards, so each link carries the places of the pages before it. That is its trail.
_PLACE = ("rank", "cursor", "offset")
_LONGEST_TRAIL = 20

Item = TypeVar("Item")


class Paged(NamedTuple, Generic[Item]):
    items: Sequence[Item]
    has_more: bool


class Neighbours(NamedTuple):
    previous: str | None
    next: str | None
    first: str | None
    """None if the first page is this one or the previous one."""


def paged(found: Sequence[Item], size: int) -> Paged[Item]:
    """Ask for one more than a page holds, to learn whether another follows."""
    return Paged(found[:size], len(found) > size)


def neighbours(
    request: Request, path: str, query: dict[str, Any], following: dict[str, Any] | None
) -> Neighbours:
    """`query` is what all the pages share, and `following` the place of the next one, if there is one."""

    def address(place: dict[str, Any], trail: list[str]) -> str:
        return link(path, **query | place | {"trail": trail[-_LONGEST_TRAIL:]})

    given, trail = request.query_params, request.query_params.getlist("trail")
    here = urlencode({name: given[name] for name in _PLACE if name in given})
    return Neighbours(
        previous=address(dict(parse_qsl(trail[-1])), trail[:-1]) if trail else None,
        next=address(following, [*trail, here]) if following else None,
        first=address({}, []) if here and trail != [""] else None,
    )
