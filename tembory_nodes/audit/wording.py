"""Names in sentences."""

from collections.abc import Iterable

_MOST = 3


def listed(names: Iterable[str]) -> str:
    """Such as `'A', 'B', 'C' and 2 more`."""
    quoted = [f"'{name}'" for name in dict.fromkeys(names)]
    if len(quoted) > _MOST + 1:
        quoted[_MOST:] = [f"{len(quoted) - _MOST:,} more"]
    return " and ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]]))
