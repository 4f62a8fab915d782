"""A shop's WhatsApp bot, with people in the loop. README.md says how to run it."""

import asyncio
import hmac
import logging
import os
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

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
    "onError": "stop",
}


async def serve(chat: Conversation, messages: list[Any]) -> None:
    """Handle one customer's messages from a delivery."""
    items = []
    for message in messages:
        if message.kind == "echo":
            await asyncio.to_thread(colleague_wrote, chat, message.text, message.message_id)
            continue
        if message.kind == "edit":
            await asyncio.to_thread(take_back, chat, message.raw["edit"]["original_message_id"])
        items.append({"conversation": chat.id, "id": message.message_id, "text": message.text})
    # What is paused or merged leaves by another outlet, and gets no reply.
    for item in (await arun_node("temboryAiChat", AGENT, items))["default"]:
        if not item["json"]["ai"].get("duplicate"):
            await send(chat.id, item["json"]["ai"]["text"])


def colleague_wrote(chat: Conversation, text: str, key: str) -> None:
    """Someone has answered from the shop's own phone, so the bot keeps quiet for half an hour."""
    if not chat.append(text, author="The shop", key=key).duplicate and not chat.paused:
        chat.pause(by="The shop", seconds=1800)


def take_back(chat: Conversation, key: str) -> None:
    """An edit of the last message replaces its turn, whose actions stay done. Any other is just a new message."""
    for last in chat.read(format="contract").payload["turns"][-1:]:
        if last["id"] == chat.turn_id(key) and "\n" not in last["input"]:  # A burst has other messages too.
            chat.rewind(last["id"], by="the customer")


async def pay_approved_refunds() -> None:
    """Pay the refunds that colleagues approve. Each runs once, however many processes do this."""
    while True:
        try:
            done = await tembory.arun_approved([refund])
            await asyncio.gather(
                *(send(one.conversation, one.result) for one in done if one.status == "succeeded")
            )
        except (TemboryError, httpx.HTTPError):
            log.exception("A refund was not paid, or its customer not told.")
        await asyncio.sleep(1)


async def send(conversation: str, text: str) -> None:
    message = {"messaging_product": "whatsapp", "to": conversation.removeprefix("wa:")}
    headers = {"authorization": f"Bearer {os.environ['WHATSAPP_TOKEN']}"}
    async with httpx.AsyncClient(headers=headers) as http:
        sent = await http.post(os.environ["WHATSAPP_URL"], json=message | {"text": {"body": text}})
        sent.raise_for_status()


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    worker = asyncio.create_task(pay_approved_refunds())
    yield
    worker.cancel()


app = FastAPI(lifespan=lifespan)


@app.post("/whatsapp")
async def whatsapp(request: Request) -> None:
    expected = hmac.new(os.environ["WHATSAPP_SECRET"].encode(), await request.body(), "sha256").hexdigest()
    given = request.headers.get("x-hub-signature-256", "").removeprefix("sha256=")
    if not hmac.compare_digest(given.encode(), expected.encode()):
        raise HTTPException(401)
    chats = defaultdict(list)
    # One delivery can hold the messages of several customers, mixed with receipts.
    for message in webhook_messages(await request.json()):
        if message.should_answer or message.kind == "echo":
            chats[message.conversation_id].append(message)
    # If one fails, the others still go on, and WhatsApp delivers it all again.
    await asyncio.gather(*(serve(tembory.conversation(id), messages) for id, messages in chats.items()))


@app.post("/notices")
async def notices(request: Request) -> None:
    try:
        notice = Webhook(os.environ["TEMBORY_WEBHOOK_SECRET"]).verify(
            await request.body(), dict(request.headers)
        )
    except WebhookVerificationError:
        raise HTTPException(401) from None
    if notice["type"] == "reply.written":  # A colleague has replied in the inspector.
        await send(notice["conversation"], f"{notice['data']['author']}: {notice['data']['text']}")
    else:
        # A real shop would post this to its team's chat.
        log.warning("%s needs a person: %s", notice["conversation"], notice["type"])
