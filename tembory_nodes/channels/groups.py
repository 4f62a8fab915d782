"""Tells group chats from private ones, and who is speaking in a group."""

import re
import unicodedata
from collections.abc import Iterator

from tembory_nodes.channels.fields import Field

# A sender's display name or handle, and their id. Either may be unknown.
_Sender = tuple[str, str | None]

_MAX_SENDER_CHARS = 60
_WHATSAPP_GROUP = r"[\d-]+@g\.us|\d+-group"
_SLACK_GROUP = r"[CG][A-Z0-9]{4,}"
_GROUP_ID = re.compile(
    "|".join(
        (
            rf"(?:wa:)?(?:{_WHATSAPP_GROUP})",
            r"wa:\d{8,15}-\d{10}",  # Z-API's older form: the founder's number and a timestamp.
            r"wa:Y2FwaV9ncm91cD\S+",  # The Cloud API's form: "capi_group:…" in Base64.
            r"tg:-\d+(?::\d+)?",
            rf"slack:{_SLACK_GROUP}(?::[\d.]+)?",
            r"teams:19:\S+@thread\.(?:v2|tacv2|skype)(?:;messageid=\d+)?",
            r"line:[CR][0-9a-f]{32}",
        )
    )
)
_WHATSAPP_IDS = (
    *("key.participant", "key.participantPn", "key.participantAlt"),  # Baileys
    *("participant", "_data.key.participantPn", "_data.key.participantAlt", "_data.Info.SenderAlt"),  # WAHA
    *("author", "sender.id"),  # Web bridges
    *("participantPhone", "participantLid"),  # Z-API
)
_WHATSAPP_NAMES = (
    *("pushName", "senderName", "notifyName", "sender.pushname"),
    *("_data.notifyName", "_data.pushName", "_data.Info.PushName"),
)


def sender_in_group(place: Field) -> str | None:
    """How to call the sender of a group's message, on one line of at most 60 characters.

    None for a private chat, an unknown sender, and a batch of several senders' messages.
    """
    for rule in _RULES:
        if labels := {_label(name, sender_id) for name, sender_id in rule(place)}:
            return labels.pop() if len(labels) == 1 else None
    return None


def is_group_id(conversation_id: str) -> bool:
    """Whether the id is certainly a group's. Discord's and Google Chat's ids do not tell."""
    return _GROUP_ID.fullmatch(conversation_id) is not None


def _label(name: str, sender_id: str | None) -> str | None:
    name, sender_id = _one_line(name), _one_line(sender_id or "")
    if not (name and sender_id):
        return name[:_MAX_SENDER_CHARS].rstrip() or sender_id[-_MAX_SENDER_CHARS:].lstrip() or None
    suffix = f" (…{sender_id[-4:]})"
    return name[: _MAX_SENDER_CHARS - len(suffix)].rstrip() + suffix


def _one_line(text: str) -> str:
    """Members choose their own names. Of the invisible characters, only the joiners spell anything."""
    shown = (
        " " if unicodedata.category(char) in ("Cc", "Cf", "Cs") and char not in "\u200c\u200d" else char
        for char in text[:500]
    )
    return " ".join("".join(shown).split())


def _name(field: Field, *paths: str) -> str:
    return next((name for path in paths if (name := _one_line(field[path].text))), "")


def _cloud_api(place: Field) -> Iterator[_Sender]:
    changes = [change for entry in place["entry"].entries() for change in entry["changes"].entries()]
    for value in (place, *(change["value"] for change in changes)):
        if value["messaging_product"].text != "whatsapp":
            continue
        names = {
            contact[path].id: _name(contact, "profile.name", "profile.username")
            for contact in value["contacts"].entries()
            for path in ("wa_id", "user_id")
            if contact[path].id
        }
        for message in value["messages"].entries():
            if message["group_id"].id:
                sender_id = message.first_id("from", "from_user_id").id
                yield names.get(sender_id, ""), sender_id


def _whatsapp_gateway(place: Field) -> Iterator[_Sender]:
    """Evolution and Baileys, WAHA, the web bridges and Z-API."""
    paths = ("data", "data.messages", "data.message", "payload")
    for message in (place, *(entry for path in paths for entry in place[path].entries())):
        chats = (message[path].text for path in ("key.remoteJid", "from", "to", "chatId", "phone"))
        flagged = message["instanceId"] and message["isGroup"].value is True
        if flagged or any(re.fullmatch(_WHATSAPP_GROUP, chat) for chat in chats):
            addresses = [address for path in _WHATSAPP_IDS if (address := message[path].id)]
            # A phone number wins over a `@lid`, so that a member keeps one label.
            address = min(addresses, key=lambda address: address.endswith("@lid"), default="")
            # The domain is the same for everyone, and the device changes.
            number = re.split("[:@]", address)[0]
            if (name := _name(message, *_WHATSAPP_NAMES)) or number:
                yield name, number


def _telegram(place: Field) -> Iterator[_Sender]:
    for update in (place["message"], place["edited_message"], place["callback_query"], place):
        # The message under a pressed button is the bot's own.
        chat = update["chat"] or update["message.chat"]
        if chat["type"].text in ("group", "supergroup") and (
            sender := update["sender_chat"] or update["from"]
        ):
            name = f"{sender['first_name'].text} {sender['last_name'].text}"
            yield _one_line(name) or _name(sender, "title", "username"), sender["id"].id


def _slack(place: Field) -> Iterator[_Sender]:
    event = place["event"] if isinstance(place["event"].value, dict) else place
    channel = event.first_id("channel", "channel.id", "channel_id").text
    marked = event.has("ts", "event_ts", "trigger_id", "team_id", "team")
    if (
        marked
        and re.fullmatch(_SLACK_GROUP, channel)
        and event["channel_type"].text not in ("im", "app_home")
    ):
        message = event["message"] if event["subtype"].text == "message_changed" else event
        profile = _name(message["user_profile"], "display_name", "real_name", "name")
        name = profile or _name(message, "user.name", "user.username", "user_name", "username")
        yield name, message.first_id("user", "user.id", "user_id", "bot_id").id


def _discord(place: Field) -> Iterator[_Sender]:
    event = place["d"] if place["t"].text == "MESSAGE_CREATE" else place
    if event.first_id("guild_id", "guildId").id and event.has("channel_id", "channelId"):
        user = event["author"] or event["member.user"]
        nickname = _name(event["member"], "nick", "nickname", "displayName")
        name = nickname or _name(user, "global_name", "globalName", "username")
        yield name or _name(event, "authorName"), user["id"].id or event["authorId"].id


def _bot_framework(place: Field) -> Iterator[_Sender]:
    chat = place["conversation"]
    shared = chat["conversationType"].text in ("groupChat", "channel") or chat["isGroup"].value is True
    if shared and place["channelId"].text:
        yield place["from.name"].text, place["from.id"].id


def _google_chat(place: Field) -> Iterator[_Sender]:
    event = place["chat.messagePayload"] or place
    space = event["space"] or event["message.space"]
    if space["name"].text.startswith("spaces/") and event["message"]:
        # After a click on a card, the message's sender is the app.
        sender = place["user"] or place["chat.user"] or event["message.sender"]
        if (space["spaceType"].text or space["type"].text) in ("SPACE", "GROUP_CHAT", "ROOM"):
            yield _name(sender, "displayName", "email"), sender["name"].id


def _line(place: Field) -> Iterator[_Sender]:
    """LINE's webhooks carry no names."""
    for event in place["events"].entries() if place["destination"] else ():
        if event.has("message", "postback") and event.has("source.groupId", "source.roomId"):
            yield "", event["source.userId"].id


_RULES = (_cloud_api, _whatsapp_gateway, _telegram, _slack, _discord, _bot_framework, _google_chat, _line)
