from tembory_nodes import Tembory
from tests.support import booking, refused, sql


def test_with_auto_migrate_off_the_remedy_is_named_and_nothing_is_created(empty_database_url):
    chat = Tembory(empty_database_url, auto_migrate=False).conversation("chat")
    assert "tembory db migrate" in str(refused("migration_needed", chat.read))
    assert sql(empty_database_url, "SELECT FROM pg_namespace WHERE nspname = 'tembory'") in (None, [])
    Tembory(empty_database_url).conversation("chat").write(booking())
    assert chat.read().payload


def test_a_newer_database_is_refused_by_name(empty_database_url):
    Tembory(empty_database_url).conversation("chat").read()
    sql(empty_database_url, "INSERT INTO tembory.migrations (version) VALUES (999)")
    assert "999" in str(
        refused("database_too_new", Tembory(empty_database_url, pool_size=3).conversation("chat").read)
    )
