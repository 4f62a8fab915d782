"""Short-lived JSON values, changed by compare-and-swap."""

import secrets
from typing import Any

from tembory_nodes.store.packing import packed_text, unpack
from tembory_nodes.store.postgres.base import Subject
from tembory_nodes.store.types import Record


class Records(Subject):
    def get_record(self, kind: str, key: str) -> Record | None:
        row = self._one("get_record", kind=kind, key=key)
        return Record(**row | {"value": unpack(row["value"])}) if row else None

    def put_record(
        self,
        kind: str,
        key: str,
        value: Any,
        ttl_seconds: float,
        conversation: str | None = None,
        expected_version: int | None = None,
    ) -> int | None:
        version: int | None = self._one(
            "put_record",
            kind=kind,
            key=key,
            conversation=conversation,
            value=packed_text(value),
            version=1 + secrets.randbelow(2**31 - 3),
            ttl_seconds=float(ttl_seconds),
            expected=expected_version,
        )
        return version

    def delete_record(self, kind: str, key: str, expected_version: int | None = None) -> bool:
        return bool(self._one("delete_record", kind=kind, key=key, expected=expected_version))
