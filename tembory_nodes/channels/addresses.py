"""WhatsApp's two addresses for a contact: the phone number, and the `@lid` that hides it."""

import re
from dataclasses import replace

from tembory_nodes.channels.fields import ConversationId, Field, conversation_at

STATUS_FEED = "status@broadcast"
_PHONE = re.compile(r"(?:whatsapp:)?\+?(\d+)(?::\d+)?(?:@s\.whatsapp\.net|@c\.us)?")
_DEVICE = re.compile(r":\d+(?=@)")
_LID = re.compile(r"\d+@lid")


def whatsapp_contact(*fields: Field, message: Field | None = None) -> ConversationId | None:
    """A phone number gives one id through Meta's Cloud API and all the gateways.

    The first field names the chat. The others may hold the phone number behind its `@lid`.
    """
    chat, *aliases = fields
    if not chat.id:
        return None
    if chat.id.endswith("@lid"):
        chat = next((alias for alias in aliases if _PHONE.fullmatch(alias.id or "")), chat)
    address = chat.id or ""
    phone = _PHONE.fullmatch(address)
    normal = phone[1] if phone else _DEVICE.sub("", address.removeprefix("whatsapp:"))
    return conversation_at("whatsapp", "wa", replace(chat, value=normal), message=message)


def phone_and_lid(*fields: Field) -> tuple[str, str] | None:
    """Both addresses of the person whom the first field names, if the fields hold both."""
    addresses = [_DEVICE.sub("", field.id or "") for field in fields]
    phone = next((match[1] for address in addresses if (match := _PHONE.fullmatch(address))), None)
    lid = next(filter(_LID.fullmatch, addresses), None)
    is_person = addresses[0] == lid or _PHONE.fullmatch(addresses[0])
    return (phone, lid) if phone and lid and is_person else None


def message_id_spellings(message_id: str, phone: str, lid: str) -> list[str]:
    """The message's id with each of the contact's addresses, the phone number first.

    WAHA and the web bridges embed an address in the id, so one message can have two ids.
    """
    parts, number = message_id.split("_"), f"{phone}@c.us"
    spellings = (
        "_".join(new if part == old else part for part in parts)
        for old, new in ((lid, number), (number, lid))
    )
    return list(dict.fromkeys(spellings))
