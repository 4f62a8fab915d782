"""Runs the `tembory` command in the test's process, which is much quicker than starting one."""

import io
import json
import os
import sys
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

import pytest

from tembory_nodes.cli import main


class Done(NamedTuple):
    status: int
    output: str
    error: str


def attempt(*arguments):
    with (
        redirect_stdout(io.StringIO()) as output,
        redirect_stderr(io.StringIO()) as error,
        pytest.raises(SystemExit) as ended,
    ):
        main(list(map(str, arguments)))
    return Done(ended.value.code or 0, output.getvalue(), error.getvalue())


def printed(*arguments):
    done = attempt(*arguments)
    assert done.status == 0, done.error
    return done.output


def as_json(*arguments):
    return json.loads(printed(*arguments, "--json"))


def refusal(*arguments):
    done = attempt(*arguments)
    assert done.status != 0, done.output
    return done.error


def findings():
    """What `db status` finds wrong, by check."""
    done = attempt("db", "status", "--json")
    report = json.loads(done.output)
    assert done.status == (0 if report["healthy"] else 1)
    return {finding["check"]: finding for finding in report["findings"] if finding["level"] != "ok"}


@contextmanager
def typing_at_a_terminal(answer):
    keyboard, terminal = os.openpty()
    with (
        os.fdopen(keyboard, "wb", 0) as keys,
        os.fdopen(terminal) as stdin,
        patch.object(sys, "stdin", stdin),
    ):
        keys.write(f"{answer}\n".encode())
        yield
