"""A shop's WhatsApp bot, with people in the loop. README.md says how to run it."""

import asyncio
import hmac
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx
from fastapi import FastAPI, HTTPException, Request
from standardwebhooks import Webhook, WebhookVerificationError

from tembory_nodes import Claim, Conversation, Tembory, TemboryError, ToolFailed, arun_node, webhook_messages

tembory = Tembory()  # tembory.toml has the policies, and where notices go.
log = logging.getLogger("uvicorn.error")
ORDERS = {"A-1001": {"item": "Desk lamp", "status": "lost in the post"}}


def find_order(order: str) -> dict[str, str]:
    """Look an order up by its number."""
    return ORDERS.get(order, {"status": "no such order"})


async def refund(order: str, claim: Claim) -> str:
    """Pay an order back. A colleague approves it first, and the customer is then told."""
    if order not in ORDERS:
        raise ToolFailed(f"There is no order {order}.")
    log.info("Refunding %s", order)  # Give `claim.idempotency_key` to your payment provider.
    return f"Order {order} is refunded, reference R-{claim.idempotency_key[-6:].upper()}."


AGENT = {
    "context": "You answer a lamp shop's customers, briefly.",
    "text": "={{ $json.text }}",
    "conversationId": "={{ $json.conversation }}",
    "key": "={{ $json.id }}",
    "tools": [find_order, refund],
    # Quick messages get one answer, and the agent may ask for a person, for two hours at most.
    "memory": {"mergeWait": 1500, "handover": True, "pauseFor": 7_200_000},
    "dataVariable": "ai",
    "onError": "stop",  # WhatsApp then gets a 500, and delivers the message again.
}


async def send(conversation: str, text: str) -> None:
    message = {
        "messaging_product": "whatsapp",
        "to": conversation.removeprefix("wa:"),
        "text": {"body": text},
    }
    headers = {"authorization": f"Bearer {os.environ['WHATSAPP_TOKEN']}"}
    async with httpx.AsyncClient() as http:
        (await http.post(os.environ["WHATSAPP_URL"], json=message, headers=headers)).raise_for_status()


async def pay_approved_refunds() -> None:
    """Any number of processes may do this: each refund runs once."""
    while True:
        try:
            for action in await tembory.arun_approved([refund]):
                if action.status == "succeeded":
                    await send(action.conversation, action.result)
        except (TemboryError, httpx.HTTPError):
            log.exception("A refund was not paid, or its customer not told.")
        await asyncio.sleep(1)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    worker = asyncio.create_task(pay_approved_refunds())
    yield
    worker.cancel()


app = FastAPI(lifespan=lifespan)


@app.post("/whatsapp")
async def whatsapp(request: Request) -> None:
    signature = hmac.new(os.environ["WHATSAPP_SECRET"].encode(), await request.body(), "sha256").hexdigest()
    if not hmac.compare_digest(
        request.headers.get("x-hub-signature-256", "").encode(), f"sha256={signature}".encode()
    ):
        raise HTTPException(401)
    items = []
    for message in webhook_messages(await request.json()):  # A delivery may hold several, and receipts.
        if not message.text or message.kind not in ("message", "echo"):
            continue
        chat = tembory.conversation(message.conversation_id)
        if message.kind == "echo":
            await asyncio.to_thread(colleague_wrote, chat, message.text, message.message_id)
        elif message.text == "/undo":
            await asyncio.to_thread(undo, chat, message.message_id)
        else:
            items.append({"conversation": chat.id, "id": message.message_id, "text": message.text})
    # What is paused or merged leaves by another outlet, and gets no reply.
    for item in (await arun_node("temboryAiChat", AGENT, items))["default"]:
        if not item["json"]["ai"].get("duplicate"):
            await send(item["json"]["conversation"], item["json"]["ai"]["text"])


def colleague_wrote(chat: Conversation, text: str, key: str | None) -> None:
    """Someone has answered from the shop's own phone, so the bot keeps quiet for half an hour."""
    if not chat.append(text, author="The shop", key=key).duplicate:
        chat.pause(by="The shop", seconds=1800)


def undo(chat: Conversation, key: str | None) -> None:
    """The agent forgets the last exchange. What it did stays done."""
    with chat.turn("/undo", key=key) as turn:
        shown = turn.context.diagnostics["turns"]
    if shown and turn.should_answer:
        chat.rewind(shown[-1], by="the customer")
        chat.append(
            "/undo", role="user", key=key
        )  # The rewind freed this key too, and a redelivery must find it.


@app.post("/notices")
async def notices(request: Request) -> None:
    try:
        notice = Webhook(os.environ["TEMBORY_WEBHOOK_SECRET"]).verify(
            await request.body(), dict(request.headers)
        )
    except WebhookVerificationError:
        raise HTTPException(401) from None
    if notice["type"] == "reply.written":  # In the inspector.
        await send(notice["conversation"], f"{notice['data']['author']}: {notice['data']['text']}")
    else:
        log.warning(
            "%s needs a person: %s", notice["conversation"], notice["type"]
        )  # Or post it to your team's chat.
