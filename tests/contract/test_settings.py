import pytest

from tembory_nodes import Tembory
from tembory_nodes.contract.settings import Settings
from tests.support import refused


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.delenv("TEMBORY_CONFIG")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "tembory.toml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_arguments_beat_variables_which_beat_the_file(config, monkeypatch, encoding):
    text = 'project = "café"\r\npool_size = 3\r\n[policies.book]\r\nresetBy = ["cancel"]\r\n'
    config.write_bytes(text.encode(encoding))
    assert Tembory().project == "café"
    monkeypatch.setenv("TEMBORY_PROJECT", "variable")
    assert (Tembory().project, Tembory(project="argument").project) == ("variable", "argument")
    settings = Tembory(policies={"price": {"kind": "read"}}).settings
    assert (settings.pool_size, settings.policies["book"].reset_by) == (3, ["cancel"])
    assert settings.policies["price"].kind == "read"


def test_a_wrong_setting_is_named(config):
    assert "pool_sise" in str(refused("invalid_input", Tembory, pool_sise=1))
    config.write_text('[policies.book]\nkind = "write"')
    assert "policies.book.kind" in str(refused("invalid_input", Tembory))
    config.write_text("project = ")
    assert "tembory.toml" in str(refused("invalid_input", Tembory))


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ('[policy.book]\nkind = "read"', "'policies'"),
        ('TEMBORY_URL = "postgresql://db/shop"', "'url'"),
        ("budget_chars = 8000", "tembory db configure"),
        ('timezone = "Europe/Berlin"', "tembory db configure"),
    ],
)
def test_an_unknown_name_in_the_file_is_refused_with_a_hint(config, text, hint):
    config.write_text(text)
    assert hint in str(refused("invalid_input", Tembory))


def test_secrets_stay_out_of_a_repr():
    assert "hunter2" not in repr(vars(Tembory("postgresql://app:hunter2@localhost/x", api_key="hunter2")))


def test_each_load_sees_the_present_file_and_variables_and_shares_nothing(config, monkeypatch):
    config.write_text("pool_size = 3\n[policies.book]\n")
    Settings.load().policies.clear()
    assert (Settings.load().pool_size, list(Settings.load().policies)) == (3, ["book"])

    config.write_text("pool_size = 4\n")
    assert Settings.load().pool_size == 4
    monkeypatch.setenv("tembory_pool_size", "5")
    assert Settings.load().pool_size == 5
