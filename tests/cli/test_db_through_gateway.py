import pytest

from tests.cli.operating import as_json, findings, printed, refusal
from tests.gateway.serving import serving
from tests.support import booking


def test_an_operators_key_does_all_that_needs_no_database(chat, project, database_url, monkeypatch, tmp_path):
    chat.write(booking())
    with pytest.raises(ZeroDivisionError):
        chat.guard.run("mail", {}, lambda claim: 1 / 0)
    with serving(database_url) as gateway:
        monkeypatch.setenv("TEMBORY_URL", gateway.url)
        monkeypatch.setenv("TEMBORY_API_KEY", "wrong")
        assert findings()["connection"]["level"] == "problem"
        monkeypatch.setenv("TEMBORY_API_KEY", gateway.keys.create(project, "operator"))
        assert findings() == {}
        assert "Run it where the gateway runs" in refusal("db", "maintain")
        printed("db", "configure", "--budget", 9000)
        printed("actions", "settle", as_json("actions", "list")[0]["id"], "--succeeded")
        printed("facts", "set", chat.id, "phone", "0199")
        before = printed("conversations", "context", chat.id)
        printed("conversations", "export", "-o", tmp_path / "export")
        printed("conversations", "erase", chat.id, "--yes")
        assert list(chat.turns()) == []
        printed("conversations", "import", tmp_path / "export")
        assert printed("conversations", "context", chat.id) == before
    assert chat.facts.current() == {"phone": "0199"}
    assert chat.guard.run("mail", {}, lambda claim: "sent").status == "repeat"
