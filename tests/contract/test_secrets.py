import json
from urllib.parse import quote, quote_plus

import httpx
import pytest
from pydantic import BaseModel, SecretStr

from tembory_nodes import TemboryError
from tembory_nodes.contract.secrets import (
    hide_keys,
    hide_known_secrets,
    hide_secrets,
    safe_message,
    secrets_in,
)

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


@pytest.mark.parametrize(
    "text",
    [
        "headers {'x-api-key': '§'}",
        'headers {"X-Goog-Api-Key":"§"}',
        json.dumps('{"client_secret": "§"}'),
        "[(b'x-api-key', b'§')]",
        "x-api-key: §",
        "Command '['curl', '-u', 'bob:§']' returned non-zero exit status 22",
        "next=%2Fv1%3Fapi_key%3D§",
        "Ocp-Apim-Subscription-Key: §",
        "Authorization: Basic §",
        "Authorization: Token §",
        "{'authorization': 'Bearer §'}",
        "sent bearer §",
        "sent Basic §==",
        "Cookie: theme=dark; session=§",
        "host=db password=§ user=me",
        "Login(password='a § b')",
        "Server=db;Pwd=§;",
        "AWS_SECRET_ACCESS_KEY=§",
        "accessToken: §",
        "Incorrect API key provided: §.",
        "<password>§</password>",
        "Command '['pay', '--token', '§']' failed",
        "pay --api-key §",
        "curl -u me:§",
        "https://me:§@example.com",
        "https://example.com/?key=§",
        "https://api.telegram.org/bot12:§/sendMessage",
        "https://hooks.slack.com/services/T1/B2/§",
        "refused sk-proj-§",
        "refused eyJhbGciOiJIUzI1.eyJzdWIiOiIx.§",
        "-----BEGIN RSA PRIVATE KEY-----\n§\n-----END RSA PRIVATE KEY-----",
        "cut off at {'password': '§",
    ],
)
def test_a_key_is_hidden_however_an_error_quotes_it(text):
    key = "dXNlcjpwYXNzd29yZDEy"
    hidden = hide_keys(text.replace("§", key))
    assert key not in hidden
    assert hide_keys(hidden) == hidden


@pytest.mark.parametrize(
    "text",
    [
        "The Basic membership has no password reset.",
        "KeyError: 'slot'; sort_key=price, max_tokens: 100, author: Kim",
        "Pay at https://example.com/pay?order=7",
    ],
)
def test_an_error_keeps_what_is_no_key(text):
    assert hide_keys({"error": text, "sent": [{"apiKey": "k"}]}) == {
        "error": text,
        "sent": [{"apiKey": "***"}],
    }
