"""Keeps values in a private temporary file, so that a long history needs little memory."""

import os
import pickle
from tempfile import TemporaryFile
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Spool(Generic[Value]):
    def __init__(self) -> None:
        self._file = TemporaryFile()  # noqa: SIM115 - closed by close().

    def put(self, value: Value) -> int:
        place = self._file.seek(0, os.SEEK_END)
        pickle.dump(value, self._file)
        return place

    def get(self, place: int) -> Value:
        self._file.seek(place)
        value: Value = pickle.load(self._file)
        return value

    def close(self) -> None:
        self._file.close()
