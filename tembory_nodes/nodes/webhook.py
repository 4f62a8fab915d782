"""The webhook node: turns a delivery into one item per message."""

from typing import Any

from pydantic import Field

from tembory_nodes.channels import WebhookMessage, webhook_messages
from tembory_nodes.channels.delivery import PICKED, Delivery
from tembory_nodes.contract.base import CamelModel
from tembory_nodes.plugins.node import Node, Output, Step


class WebhookParameters(CamelModel):
    own_ids: list[str | int] = Field(default_factory=list)
    """Senders that are your own side, where a payload doesn't tell: your bot's user id in a Slack or Discord
    channel, for example."""


class WebhookMessages(Node[WebhookParameters]):
    """Gives one item per message of a webhook, and sets receipts, notices and your own side's messages apart."""

    name = "temboryWebhookMessages"
    display_name = "Tembory Webhook Messages"
    outlets = ("default", "echo", "notice", "error")
    parameters = WebhookParameters
    fails_closed = True

    def run(self, step: Step[WebhookParameters]) -> list[Output]:
        delivery = Delivery(step.json)
        if not delivery.messages:
            return [Output({**step.json, "chatInput": delivery.text} if delivery.text else step.json)]
        payload = {name: value for name, value in step.json.items() if name != PICKED}
        messages = webhook_messages(payload, own_ids=step.parameters.own_ids)
        outputs = []
        for index, message in enumerate(messages):
            if not delivery.is_picked or index == step.json[PICKED]["index"]:
                text = delivery.text if len(delivery.messages) == 1 else message.text
                fields = {"chatInput": text, PICKED: _described(message, index)}
                outputs.append(Output(payload | fields, _outlet(message)))
        return outputs


def _outlet(message: WebhookMessage) -> str:
    if message.should_answer:
        return "default"
    return "echo" if message.kind == "echo" and not message.by_bot else "notice"


def _described(message: WebhookMessage, index: int) -> dict[str, Any]:
    return {
        "kind": message.kind,
        "platform": message.platform,
        "conversationId": message.conversation_id,
        "messageId": message.message_id,
        "text": message.text,
        "hasText": message.has_text,
        "sender": message.sender,
        "senderId": message.sender_id,
        "inGroup": message.in_group,
        "byBot": message.by_bot,
        "raw": message.raw,
        "index": index,
    }
