import json
import os

import pytest

from tembory_nodes import Turn
from tests.cli.operating import printed


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_json_is_valid_whatever_the_terminals_encoding(chat, cli, encoding):
    chat.write(Turn(input="Zoë 🎉"))
    done = cli("conversations", "show", chat.id, "--json", env=os.environ | {"PYTHONIOENCODING": encoding})
    assert "Zoë 🎉" in json.dumps(json.loads(done.stdout), ensure_ascii=False)


def test_json_holds_no_control_codes_and_stays_equal(chat):
    text = "Zoë \x7f\x9b2J \u202e \u2066 \u200f \u061c \u2028 \\\x85"
    chat.write(Turn(input=text))
    output = printed("conversations", "context", chat.id, "--format", "openai")
    assert all(line.isprintable() for line in output.split("\n"))
    assert json.loads(output)[0]["content"] == text
