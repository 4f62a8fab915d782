"""A day of examples/shop, as a process of its own between a scripted model and a stand-in for WhatsApp."""

import hmac
import json
import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import httpx
import pytest

from tembory_nodes.client import people
from tembory_nodes.testing import Call, ScriptedModel
from tests.receiver import SECRET
from tests.support import eventually, free_port, http_server, is_up

PHONE = "12025550143"


@pytest.fixture
def sent():
    return []


@pytest.fixture
def whatsapp(sent):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent.append(json.loads(self.rfile.read(int(self.headers["content-length"])))["text"]["body"])
            self.send_response(204)
            self.end_headers()

    with http_server(Handler) as server:
        yield server.url


@pytest.fixture
def model():
    script = [
        *(
            Call("find_order", {"order": "A-1001"}),
            Call("refund", {"order": "A-1001"}),
            "A colleague must approve.",
        ),
        *(Call("ask_for_person", {"reason": "Wants more"}), "One moment.", "It is V-77.", "Bye."),
    ]
    with ScriptedModel(script) as server:
        yield server


@pytest.fixture
def shop(project, whatsapp, model, tmp_path):
    url = f"http://127.0.0.1:{(port := free_port())}"
    variables = {name: value for name, value in os.environ.items() if name != "TEMBORY_CONFIG"}
    variables.update(
        OPENAI_BASE_URL=model.url, OPENAI_API_KEY="unused", WHATSAPP_URL=whatsapp, WHATSAPP_TOKEN="t"
    )
    variables.update(WHATSAPP_SECRET="s", TEMBORY_WEBHOOK_URL=f"{url}/notices", TEMBORY_WEBHOOK_SECRET=SECRET)
    command = [sys.executable, "-m", "uvicorn", "shop:app", "--port", str(port)]
    with (
        (tmp_path / "log").open("w") as log,
        subprocess.Popen(
            command, cwd=Path(__file__).parents[1] / "examples/shop", env=variables, stderr=log
        ) as process,
        httpx.Client(base_url=url, timeout=60, trust_env=False) as http,
    ):
        try:
            eventually(lambda: is_up(f"{url}/openapi.json"), 90)
            yield http
        finally:
            process.terminate()


def deliver(shop, **value):
    change = {"value": {"messaging_product": "whatsapp", **value}}
    body = json.dumps({"object": "whatsapp_business_account", "entry": [{"changes": [change]}]}).encode()
    signature = "sha256=" + hmac.new(b"s", body, "sha256").hexdigest()
    shop.post("/whatsapp", content=body, headers={"x-hub-signature-256": signature}).raise_for_status()


def write(shop, *texts):
    deliver(shop, messages=[{"from": PHONE, "id": f"wamid.{text}", "text": {"body": text}} for text in texts])


def test_a_day_in_the_shop(shop, tembory, model, sent, tmp_path):
    chat, log = tembory.conversation(f"wa:{PHONE}"), (tmp_path / "log").read_text
    assert [shop.post(path, json={}).status_code for path in ("/whatsapp", "/notices")] == [401, 401]

    write(shop, "Hi", "A-1001 never came", "Refund it")
    write(shop, "A-1001 never came")
    deliver(shop, statuses=[{"id": "wamid.0", "status": "read", "recipient_id": PHONE}])
    assert (sent, len(model.requests)) == (["A colleague must approve."], 3)
    eventually(lambda: "approval.requested" in log())

    tembory.approve(tembory.actions("needs_approval")[0].id, by="Mara")
    eventually(lambda: sent[-1].startswith("Order A-1001 is refunded"))

    write(shop, "A person, please")
    eventually(lambda: "handover.requested" in log())
    write(shop, "Anyone?")
    people.append(
        chat._memory, "Sorry about that.", "staff", "Mara", None, notify=True
    )  # As the inspector does.
    eventually(lambda: sent[-1] == "Mara: Sorry about that.")
    chat.resume()
    echo = {
        "from": "15550100000",
        "to": PHONE,
        "id": "wamid.e",
        "type": "text",
        "text": {"body": "Take V-77."},
    }
    deliver(shop, message_echoes=[echo])
    assert chat.paused.by == "The shop"
    chat.resume()

    write(shop, "What was the code?")
    assert all(part in str(model.requests[-1].messages) for part in ("is refunded", "Anyone?", "Take V-77."))
    edit = {"original_message_id": "wamid.What was the code?", "message": {"text": {"body": "Thanks"}}}
    for _ in range(2):
        deliver(shop, messages=[{"from": PHONE, "id": "wamid.edit", "type": "edit", "edit": edit}])
    last_prompt = str(model.requests[-1].messages)
    assert ("Take V-77." in last_prompt, "What was the code?" in last_prompt) == (True, False)
    assert (sent[-2:], len(sent), log().count("Refunding")) == (["It is V-77.", "Bye."], 6, 1)
