"""The named queries in sql/queries."""

import re
from functools import cache

from tembory_nodes.contract.files import shipped


@cache
def queries() -> dict[str, bytes]:
    named = {}
    for path in shipped("sql").joinpath("queries").glob("*.sql"):
        _, *parts = re.split(r"^-- (\w+) --$", path.read_text("utf-8"), flags=re.MULTILINE)
        for name, text in zip(parts[::2], parts[1::2], strict=True):
            named[name] = re.sub(r"^--.*$", "", text, flags=re.MULTILINE).strip().encode()
    return named
