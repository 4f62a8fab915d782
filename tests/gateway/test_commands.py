import json
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

from tembory_nodes.cli import main
from tembory_nodes.gateway.app import listen
from tembory_nodes.testing import ScriptedModel
from tests.gateway.serving import Gateway


def test_a_key_is_printed_alone_and_stored_only_as_a_hash(cli, gateway, project, database_url):
    key = cli("keys", "create").stdout.removesuffix("\n")
    found = gateway.keys.find(key)
    assert (found.project, found.role) == (project, "agent")
    with psycopg.connect(database_url) as connection:
        (row,) = connection.execute(
            "SELECT k::text FROM tembory.api_keys k WHERE id = %s", [found.id]
        ).fetchone()
    secret = key.rpartition("_")[2]
    assert secret not in row
    assert secret.encode().hex() not in row


def test_keys_are_listed_and_revoked_by_id(cli, gateway, project):
    key = cli("keys", "create", "--operator", "--label", "support desk").stdout.strip()
    listing = cli("keys", "list", "--project", project, "--json").stdout
    (listed,) = json.loads(listing)
    assert (listed["role"], listed["label"], listed["revoked_at"]) == ("operator", "support desk", None)
    assert key not in listing
    cli("keys", "revoke", listed["id"])
    assert gateway.keys.find(key) is None
    assert "No key has this id" in cli("keys", "revoke", "nothing", check=False).stderr


def test_keys_need_the_database_and_not_a_gateway(cli, gateway, monkeypatch):
    monkeypatch.setenv("TEMBORY_URL", gateway.url)
    assert "names a gateway" in cli("keys", "create", check=False).stderr


@contextmanager
def served(*options):
    """Yields its URL and the lines that it prints, which are all there once it has been stopped."""
    command = [Path(sys.executable).with_name("tembory"), "serve", "--port", "0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            lines = [server.stderr.readline() for _ in range(4)]
            found = re.search(r"http://127\.0\.0\.1:\d+(?=/api)", lines[1])
            assert found, lines
            yield found[0], lines
        finally:
            server.send_signal(signal.SIGINT)
        lines += server.stderr
    assert "Traceback" not in "".join(lines)
    assert server.returncode == 0


def test_serve_binds_to_loopback_and_names_its_database_without_the_password(
    gateway, project, database_url, monkeypatch
):
    monkeypatch.setenv("TEMBORY_URL", database_url.replace("postgres@", "postgres:hunter2@"))
    with served() as (url, lines), Gateway(url, gateway.keys).http(gateway.keys.create(project)) as http:
        assert http.get("/api/conversations").json() == []
    assert re.fullmatch(r"Database +postgres@.*/postgres\n", lines[0])
    assert "hunter2" not in "".join(lines)


@pytest.mark.parametrize(("preset", "sent"), [([], None), (["--preset", "openai"], "Bearer sk-provider")])
def test_a_providers_key_goes_to_another_upstream_only_if_its_preset_is_named(
    gateway, project, monkeypatch, preset, sent
):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-provider")
    body = {"model": "small", "input": "Hi", "metadata": {"conversation": "c-1"}}
    with (
        ScriptedModel(["Hello."]) as model,
        served("--upstream", model.url, *preset) as (url, _),
        Gateway(url, gateway.keys).http(gateway.keys.create(project)) as http,
    ):
        assert "Hello." in http.post("/v1/responses", json=body).text
    assert [request.headers.get("authorization") for request in model.requests] == [sent]


def test_presets_are_served_side_by_side_and_a_key_is_made_for_one(cli, gateway, project, monkeypatch):
    body = {"metadata": {"conversation": "c-1"}}
    with ScriptedModel(["One.", "Two."]) as model:
        presets = {name: model.preset(model=name) for name in ("large", "small")}
        monkeypatch.setenv("TEMBORY_PRESETS", json.dumps(presets))
        keys = [gateway.keys.create(project), cli("keys", "create", "--preset", "small").stdout.strip()]
        with served("--preset", "large", "--preset", "small") as (url, _):
            for number, key in enumerate(keys):
                with Gateway(url, gateway.keys).http(key) as http:
                    http.post("/v1/responses", json=body | {"input": f"Hi {number}"}).raise_for_status()
    assert [request.body["model"] for request in model.requests] == ["large", "small"]


def test_a_port_in_use_is_a_plain_error(cli, project):
    with listen("127.0.0.1", 0) as taken:
        done = cli("serve", "--port", taken.getsockname()[1], check=False)
    assert done.returncode == 1
    assert "Choose another --host or --port" in done.stderr


@pytest.mark.parametrize("count", ["0", "many"])
def test_a_bad_number_of_workers_is_a_plain_error(count, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["serve", "--workers", count])
    assert "Invalid value for '--workers'" in capsys.readouterr().err


def test_serve_names_the_missing_extra():
    script = "import sys; sys.modules['fastapi'] = None; from tembory_nodes.cli import main; main(['serve'])"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 1
    assert "needs the 'gateway' extra" in done.stderr
