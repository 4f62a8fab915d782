"""Support desks and mailboxes."""

from collections.abc import Iterator
from html.parser import HTMLParser

from tembory_nodes.channels.fields import ConversationId, Field, conversation_at
from tembory_nodes.channels.message import Kind, Sender, WebhookMessage, message_in, name_in, notice_in

MAILBOXES = ("gmail", "outlook")
_CHATWOOT_EVENTS = (
    "conversation_created",
    "conversation_opened",
    "conversation_resolved",
    "webwidget_triggered",
)
# Webhooks give a message's type by name, and automations by number.
_CHATWOOT_KINDS: dict[str | None, Kind] = {
    **dict.fromkeys(("outgoing", "1", "template", "3"), "echo"),
    **dict.fromkeys(("activity", "2"), "notice"),
}
_INTERCOM_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("", "user.created", "user.replied"), "message"),
    **dict.fromkeys(("admin.replied", "admin.single.created", "operator.replied"), "echo"),
    **dict.fromkeys(("admin.closed", "admin.opened"), "event"),
}


def chatwoot(payload: Field) -> Iterator[WebhookMessage]:
    event = payload["event"].text
    if event.startswith(("conversation_", "contact_", "webwidget_")) and payload.has(
        "account", "inbox_id", "conversation.inbox_id"
    ):
        yield notice_in(payload, "chatwoot", "event" if event in _CHATWOOT_EVENTS else "notice")
    elif event.startswith("automation_event.") and payload["inbox_id"]:
        message = next(iter(payload["messages"].entries()), payload["messages"])
        account = message.first_id("account_id").id or payload["account.id"].id
        chat = conversation_at("chatwoot", "chatwoot", payload["id"], message=message["id"], within=account)
        # Other automation rules fire for reasons of their own, and only quote the latest message.
        is_new = event.endswith(("message_created", "conversation_created"))
        yield (
            _chatwoot_message(message, chat)
            if is_new
            else message_in(payload, chat, "event", message["content"].text)
        )
    elif payload["message_type"] and payload.has("account", "inbox", "conversation.inbox_id"):
        place = payload.first_id("conversation.display_id", "conversation.id")
        account = payload.first_id("account.id", "conversation.account_id").id
        yield _chatwoot_message(
            payload, conversation_at("chatwoot", "chatwoot", place, message=payload["id"], within=account)
        )


def _chatwoot_message(message: Field, chat: ConversationId | None) -> WebhookMessage:
    is_update = message["event"].text == "message_updated"
    # A customer's choice among buttons comes as an update of the bot's own message.
    if is_update and (choices := message["content_attributes.submitted_values"].entries()):
        return message_in(
            message, chat, text="\n".join(each.first_text("title", "value") for each in choices)
        )
    kind = _CHATWOOT_KINDS.get(message["message_type"].id, "message")
    is_bot = message["sender.type"].text == "agent_bot" or message["message_type"].id in ("template", "3")
    sender = Sender(name_in(message, "sender.name"), message["sender.id"].id, is_bot=is_bot)
    is_notice = is_update or message["private"].value  # The customer never sees a private note.
    return message_in(message, chat, "notice" if is_notice else kind, message["content"].text, sender)


def intercom(payload: Field) -> Iterator[WebhookMessage]:
    if payload["type"].text != "notification_event":
        return
    item, topic = payload["data.item"], payload["topic"].text.removeprefix("conversation.")
    if item["type"].text != "conversation":
        return
    part = [item["source"], *item["conversation_parts.conversation_parts"].entries()][-1]
    is_bot = part["author.type"].text == "bot" or topic == "operator.replied"
    sender = Sender(name_in(part, "author.name"), part["author.id"].id, is_bot=is_bot)
    chat = conversation_at("intercom", "intercom", item["id"], message=payload["id"])
    yield message_in(item, chat, _INTERCOM_KINDS.get(topic, "notice"), _Words.of(part["body"].text), sender)


class _Words(HTMLParser):
    """The text of Intercom's HTML."""

    text = ""

    @classmethod
    def of(cls, html: str) -> str:
        parser = cls()
        # The parser raises on a marked section that it doesn't know.
        parser.feed(html.replace("<![", "&lt;!["))
        parser.close()
        return parser.text.strip()

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self.text += "\n" if tag in ("p", "br", "li") else ""

    def handle_data(self, data: str) -> None:
        self.text += data


def gmail(payload: Field) -> Iterator[WebhookMessage]:
    if not payload.has("labelIds", "labels", "historyId", "snippet"):
        return
    if chat := conversation_at("gmail", "gmail", payload["threadId"], message=payload["id"]):
        labels = {
            label.text or label["id"].text for label in (payload["labelIds"] or payload["labels"]).entries()
        }
        is_sent = "SENT" in labels and "INBOX" not in labels
        kind: Kind = "notice" if "DRAFT" in labels else "echo" if is_sent else "message"
        sender = Sender(payload.first_text("from.value.0.name", "From"), payload["from.value.0.address"].id)
        yield message_in(payload, chat, kind, payload.first_text("text", "snippet"), sender)


def outlook(payload: Field) -> Iterator[WebhookMessage]:
    if not payload.has("bodyPreview", "internetMessageId", "conversationIndex"):
        return
    if chat := conversation_at("outlook", "outlook", payload["conversationId"], message=payload["id"]):
        address = payload.first_id("from.emailAddress.address", "from").id
        sender = Sender(payload["from.emailAddress.name"].text, address)
        kind: Kind = "notice" if payload["isDraft"].value else "message"
        yield message_in(payload, chat, kind, payload["bodyPreview"].text, sender)
