"""Slack, Discord, Teams and Google Chat. Other bots write there too, and their messages count as a person's."""

import re
from collections.abc import Iterator

from tembory_nodes.channels.fields import Field, conversation_at
from tembory_nodes.channels.groups import SLACK_GROUP
from tembory_nodes.channels.message import Kind, Sender, WebhookMessage, message_in, name_in, notice_in

_SLACK_CHANNEL = re.compile(r"[CDG][A-Z0-9]{4,}")
_SLACK_MESSAGES = ("message", "app_mention", "block_actions", "message_action", "interactive_message", "")
_SLACK_EVENTS = ("member_joined_channel", "app_home_opened")
_SLACK_HOUSEKEEPING = re.compile(
    r"message_(deleted|replied)|(un)?pinned_item|(channel|group)_(leave|topic|purpose|name|(un)?archive)"
    r"|assistant_app_thread"
)
_SNOWFLAKE = re.compile(r"\d{16,20}")
_DISCORD_NOTICES = ("TYPING_START", "MESSAGE_DELETE", "MESSAGE_REACTION_", "CHANNEL_PINS_UPDATE")
# These message types are a pin, a member joining, and a new thread.
_DISCORD_TYPES: dict[str | None, Kind] = {
    "6": "notice",
    "7": "event",
    "18": "notice",
}
_ACTIVITY_NOTICES = ("typing", "messageReaction", "messageDelete", "trace")


def slack(payload: Field) -> Iterator[WebhookMessage]:
    if payload["type"].text == "url_verification":
        yield notice_in(payload, "slack")
        return
    event = payload["event"] if isinstance(payload["event"].value, dict) else payload
    channel = event.first_id("channel", "channel.id", "channel_id", "item.channel")
    marked = event.has("ts", "event_ts", "trigger_id", "team_id", "team")
    if not (marked and _SLACK_CHANNEL.fullmatch(channel.text)):
        return
    if event["type"].text not in _SLACK_MESSAGES:
        is_certain = event["event_ts"] or payload["type"].text == "event_callback"
        is_notice = is_certain and event["type"].text not in _SLACK_EVENTS
        yield notice_in(event, "slack", "notice" if is_notice else "event")
        return
    thread = event.first_id("thread_ts", "message.thread_ts", "container.thread_ts")
    chat = conversation_at(
        "slack", "slack", channel, message=event.first_id("ts", "trigger_id"), thread=thread.id
    )
    message = event["message"] if event["subtype"].text == "message_changed" else event
    name = name_in(message["user_profile"], "display_name", "real_name", "name")
    sender = Sender(
        name or name_in(message, "user.name", "user.username", "user_name", "username"),
        message.first_id("user", "user.id", "user_id", "bot_id").id,
        bool(re.fullmatch(SLACK_GROUP, channel.text))
        and event["channel_type"].text not in ("im", "app_home"),
        bool(message["bot_id"].id) or message["subtype"].text == "bot_message",
    )
    text = message.first_text("text", "actions.0.value", "actions.0.selected_option.value")
    yield message_in(event, chat, _slack_kind(event, _is_our_app(payload, message, sender)), text, sender)


def _is_our_app(payload: Field, message: Field, sender: Sender) -> bool:
    installs = payload["authorizations"].entries()
    if sender.id and any(each["is_bot"].value and each["user_id"].id == sender.id for each in installs):
        return True
    ours, theirs = payload["api_app_id"].id, message.first_id("app_id", "bot_profile.app_id").id
    # If the payload doesn't name both apps, a bot in a direct chat must be ours.
    return sender.is_bot and (ours == theirs if ours and theirs else not sender.in_group)


def _slack_kind(event: Field, is_ours: bool) -> Kind:
    subtype = event["subtype"].text
    if _SLACK_HOUSEKEEPING.fullmatch(subtype):
        return "notice"
    if subtype in ("channel_join", "group_join"):
        return "event"
    if subtype != "message_changed":
        return "echo" if is_ours else "message"
    # A link's preview changes a message too, and so does a reply to it. Neither changes its text.
    now, before = event["message"], event["previous_message"]
    is_edit = now["text"].text != before["text"].text if before else bool(now["edited"])
    return "edit" if is_edit and not is_ours and now["subtype"].text != "tombstone" else "notice"


def discord(payload: Field) -> Iterator[WebhookMessage]:
    dispatch = payload["t"].text
    if dispatch.startswith(_DISCORD_NOTICES) and payload["d.channel_id"]:
        yield notice_in(payload["d"], "discord")
        return
    event = payload["d"] if dispatch in ("MESSAGE_CREATE", "MESSAGE_UPDATE") else payload
    channel = event.first_id("channel_id", "channelId")
    marked = event is not payload or event.has("author", "authorId", "guild_id", "guildId", "application_id")
    if not (marked and _SNOWFLAKE.fullmatch(channel.id or "")):
        return
    user = event["author"] or event["member.user"]
    nickname = name_in(event["member"], "nick", "nickname", "displayName")
    sender = Sender(
        nickname or name_in(user, "global_name", "globalName", "username") or name_in(event, "authorName"),
        user["id"].id or event["authorId"].id,
        bool(event.first_id("guild_id", "guildId").id),
        bool(user["bot"].value or event["authorIsBot"].value),
    )
    # A bot in a direct chat must be ours.
    kind = _DISCORD_TYPES.get(
        event["type"].id, "echo" if sender.is_bot and not sender.in_group else "message"
    )
    if dispatch == "MESSAGE_UPDATE":  # A link's preview updates a message without marking it as edited.
        kind = "edit" if kind == "message" and event["edited_timestamp"] else "notice"
    chat = conversation_at("discord", "discord", channel, message=event["id"])
    yield message_in(event, chat, kind, event["content"].text, sender)


def bot_framework(payload: Field) -> Iterator[WebhookMessage]:
    """Microsoft Teams, and the other channels of the Bot Framework."""
    chat, activity = payload["conversation"], payload["type"].text
    if not (payload["channelId"].text and chat["id"] and payload["type"]):
        return
    platform = "teams" if payload["channelId"].text == "msteams" else "botframework"
    if activity not in ("message", "messageUpdate", "invoke"):
        is_receipt = payload["name"].text == "application/vnd.microsoft.readReceipt"
        yield notice_in(
            payload,
            platform,
            "receipt" if is_receipt else "notice" if activity in _ACTIVITY_NOTICES else "event",
        )
        return
    in_group = chat["conversationType"].text in ("groupChat", "channel") or chat["isGroup"].value is True
    sender = Sender(
        payload["from.name"].text, payload["from.id"].id, in_group, payload["from.role"].text == "bot"
    )
    is_ours = (sender.id and sender.id == payload["recipient.id"].id) or (
        sender.is_bot and not in_group and payload["recipient.role"].text != "bot"
    )
    kind: Kind = "echo" if is_ours else "message"
    if activity == "messageUpdate":
        kind = "edit" if payload["text"].text and not is_ours else "notice"
    yield message_in(
        payload,
        conversation_at(platform, platform, chat["id"], message=payload["id"]),
        kind,
        payload["text"].text,
        sender,
    )


def google_chat(payload: Field) -> Iterator[WebhookMessage]:
    event = payload["chat.messagePayload"] or payload
    space = event["space"] if event["space.name"].id else event["message.space"]
    if not space["name"].text.startswith("spaces/"):
        return
    if not (message := event["message"]):
        is_notice = payload["type"].text == "REMOVED_FROM_SPACE"
        yield notice_in(payload, "google-chat", "notice" if is_notice else "event")
        return
    # After a click on a card, the message's sender is the app.
    user = payload["user"] or payload["chat.user"] or message["sender"]
    in_group = space.first_text("spaceType", "type") in ("SPACE", "GROUP_CHAT", "ROOM")
    sender = Sender(
        name_in(user, "displayName", "email"), user["name"].id, in_group, user["type"].text == "BOT"
    )
    # Every message that is no reply starts a thread of its own.
    place = message["thread.name"] if message["threadReply"].value else space["name"]
    chat = conversation_at("google-chat", "gchat", place, message=message["name"])
    kind: Kind = "echo" if sender.is_bot and not in_group else "message"
    yield message_in(event, chat, kind, message["text"].text, sender)
