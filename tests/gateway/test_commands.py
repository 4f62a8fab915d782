import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import psycopg

from tembory_nodes.gateway.server import listen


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


def test_serve_binds_to_loopback_and_names_its_database_without_the_password(
    gateway, project, database_url, monkeypatch
):
    monkeypatch.setenv("TEMBORY_URL", database_url.replace("postgres@", "postgres:hunter2@"))
    command = [Path(sys.executable).with_name("tembory"), "serve", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            said = "".join(server.stderr.readline() for _ in range(4))
            url = re.search(r"http://127\.0\.0\.1:\d+/api", said)[0]
            headers = {"authorization": f"Bearer {gateway.keys.create(project)}"}
            assert httpx.get(f"{url}/conversations", headers=headers, timeout=60).json() == []
        finally:
            server.send_signal(signal.SIGINT)
        said += server.stderr.read()
    assert re.search(r"Database +postgres@.*/postgres\n", said)
    assert "hunter2" not in said
    assert "Traceback" not in said
    assert server.returncode == 0


def test_a_port_in_use_is_a_plain_error(cli, project):
    with listen("127.0.0.1", 0) as taken:
        done = cli("serve", "--port", taken.getsockname()[1], check=False)
    assert done.returncode == 1
    assert "Choose another --host or --port" in done.stderr


def test_serve_names_the_missing_extra():
    script = "import sys; sys.modules['fastapi'] = None; from tembory_nodes.cli import main; main(['serve'])"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 1
    assert "needs the 'gateway' extra" in done.stderr
