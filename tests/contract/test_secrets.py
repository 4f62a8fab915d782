import json
from urllib.parse import quote, quote_plus

import httpx
import pytest
from pydantic import BaseModel, SecretStr

from tembory_nodes import TemboryError
from tembory_nodes.contract.secrets import hide_known_secrets, hide_secrets, safe_message, secrets_in

SECRET = 'pä ss/"wörd\\'


@pytest.mark.parametrize(
    "spelling",
    [
        SECRET,
        quote(SECRET),
        quote(SECRET, safe=""),
        quote_plus(SECRET),
        json.dumps(SECRET)[1:-1],
        json.dumps(SECRET, ensure_ascii=False)[1:-1],
        repr(SECRET)[1:-1],
    ],
)
def test_a_known_secret_is_hidden_however_it_is_quoted(spelling):
    assert hide_secrets(f"refused {spelling}.", [SECRET]) == "refused [secret]."


def test_data_loses_the_known_secrets_and_nothing_else():
    link = "https://me@example.com/a?page=2 Bearer bonds"
    result = {"sk-1234": ["sk-1234-long", 7, None], "link": link}
    hidden = hide_known_secrets(result, ["sk-1234", "sk-1234-long", "secret", "2", "", None])
    assert hidden == {"[secret]": ["[secret]", 7, None], "link": link}


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("at postgresql://me:p@ss@db/x", "at postgresql://***@db/x"),
        (httpx.URL("https://example.com/a?key=k1&sig=k2"), "https://example.com/a?key=***&sig=***"),
        (ValueError("sent 'Bearer abc.def'"), "sent 'Bearer ***'"),
        ("write to me@example.com, a=b", "write to me@example.com, a=b"),
    ],
)
def test_errors_and_addresses_lose_what_may_be_a_secret(given, shown):
    assert hide_secrets(given) == shown


def test_of_a_strangers_error_only_the_class_is_told():
    assert safe_message(KeyError("sk-1234"), "The model") == "The model raised KeyError."
    assert safe_message(TemboryError("Check the key."), "The model") == "Check the key."


def test_secrets_are_found_by_type_and_on_request_by_name():
    class Settings(BaseModel):
        tokens: dict[str, list[SecretStr]]
        sort_key: str = "price"

    assert list(secrets_in(Settings(tokens={"a": ["one", "two"]}))) == ["one", "two"]
    credential = {"url": "https://example.com", "apiKey": "k", "headers": {"Authorization": "Bearer t"}}
    assert list(secrets_in(credential)) == []
    assert list(secrets_in(credential, by_name=True)) == ["k", "t"]
