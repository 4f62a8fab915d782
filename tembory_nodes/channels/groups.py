"""Tells the ids of groups from those of private chats, and labels who is speaking in a group."""

import re
import unicodedata

_MAX_SENDER_CHARS = 60
WHATSAPP_GROUP = r"[\d-]+@g\.us|\d+-group"
SLACK_GROUP = r"[CG][A-Z0-9]{4,}"
_GROUP_ID = re.compile(
    "|".join(
        (
            rf"(?:wa:)?(?:{WHATSAPP_GROUP})",
            r"wa:\d{8,15}-\d{10}",  # Z-API's older form: the founder's number and a timestamp.
            r"wa:Y2FwaV9ncm91cD\S+",  # The Cloud API's form: "capi_group:…" in Base64.
            r"tg:-\d+(?::\d+)?",
            rf"slack:{SLACK_GROUP}(?::[\d.]+)?",
            r"teams:19:\S+@thread\.(?:v2|tacv2|skype)(?:;messageid=\d+)?",
            r"line:[CR][0-9a-f]{32}",
        )
    )
)


def is_group_id(conversation_id: str) -> bool:
    """Whether the id is certainly a group's. Discord's and Google Chat's ids do not tell."""
    return _GROUP_ID.fullmatch(conversation_id) is not None


def speaker_label(name: str, sender_id: str | None) -> str | None:
    """A label for a group's member, on one line of at most 60 characters."""
    name, sender_id = one_line(name), one_line(sender_id or "")
    if not (name and sender_id):
        return name[:_MAX_SENDER_CHARS].rstrip() or sender_id[-_MAX_SENDER_CHARS:].lstrip() or None
    suffix = f" (…{sender_id[-4:]})"
    return name[: _MAX_SENDER_CHARS - len(suffix)].rstrip() + suffix


def one_line(text: str) -> str:
    """The text on one line, without invisible characters except the joiners, which some scripts need."""
    shown = (
        " " if unicodedata.category(char) in ("Cc", "Cf", "Cs") and char not in "\u200c\u200d" else char
        for char in text[:500]
    )
    return " ".join("".join(shown).split())
