import json
import os

import pytest

from tembory_nodes import Turn


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_json_is_valid_whatever_the_terminals_encoding(chat, cli, encoding):
    chat.write(Turn(input="Zoë 🎉"))
    done = cli("conversations", "show", chat.id, "--json", env=os.environ | {"PYTHONIOENCODING": encoding})
    assert "Zoë 🎉" in json.dumps(json.loads(done.stdout), ensure_ascii=False)
