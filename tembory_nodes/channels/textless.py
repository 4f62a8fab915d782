"""Describes a message that has no text, such as "[voice message]", for the model and the store.

The platforms use similar names for these things, so one table serves them all.
"""

from tembory_nodes.channels.fields import Field
from tembory_nodes.contract.values import compact

_LABELS = {
    **dict.fromkeys(("voice", "ptt", "audio"), "voice message"),
    "sticker": "sticker",
    **dict.fromkeys(("image", "photo"), "image"),
    **dict.fromkeys(("video", "video_note", "animation"), "video"),
    **dict.fromkeys(("document", "file", "application"), "file"),
    **dict.fromkeys(("contact", "contacts", "vcard"), "contact"),
    **{name: name for name in ("location", "order", "poll")},
}
# Each of these fields holds a key of `_LABELS`, or a MIME type.
_TYPES = (
    *("type", "_data.type", "media.mimetype", "MediaContentType0", "files.0.mimetype"),
    *(f"attachments.0.{name}" for name in ("file_type", "content_type", "contentType", "type")),
)
_NAMES = (
    *("document.filename", "document.file_name", "document.fileName", "documentMessage.fileName", "fileName"),
    *("contacts.0.name.formatted_name", "contact.first_name", "contactMessage.displayName", "sticker.emoji"),
)
_PLACES = ("venue", "location", "locationMessage", "liveLocationMessage", "attachments.0")
_COORDINATES = (
    *(("latitude", "longitude"), ("location.latitude", "location.longitude"), ("Latitude", "Longitude")),
    *(("degreesLatitude", "degreesLongitude"), ("payload.coordinates.lat", "payload.coordinates.long")),
)
_FORMS = ("interactive.nfm_reply.response_json", "web_app_data.data", "value")
_VOTES = ("pollUpdateMessage.vote.selectedOptions", "pollVote.options")


def describe(content: Field) -> str:
    label, detail = _location(content) or _form(content) or _vote(content) or _media(content)
    return f"[{label}: {' '.join(detail.split())}]" if detail else f"[{label}]"


def _location(content: Field) -> tuple[str, str] | None:
    for place in (*(content[path] for path in _PLACES), content):
        for north, east in _COORDINATES:
            if place[north] and place[east]:
                named = (place.first_text("name", "title", "Label"), place.first_text("address", "Address"))
                return "location", ", ".join(
                    [*filter(None, named), f"{place[north].value}, {place[east].value}"]
                )
    return None


def _form(content: Field) -> tuple[str, str] | None:
    for path in _FORMS:
        if isinstance(answers := content[path].decoded().value, dict):
            # A Flow's token is the business's own, and may be a credential.
            return "form reply", compact(
                {name: each for name, each in answers.items() if name != "flow_token"}
            )
    return None


def _vote(content: Field) -> tuple[str, str] | None:
    if not content.has("pollUpdateMessage", "pollVote"):
        return None
    chosen = (option.text or option["name"].text for path in _VOTES for option in content[path].entries())
    return "poll vote", ", ".join(filter(None, chosen))


def _media(content: Field) -> tuple[str, str]:
    kinds = [content[path].text.partition("/")[0] for path in _TYPES]
    kinds += [name for name in _LABELS if content.has(name, f"{name}Message")]
    label = next((_LABELS[kind] for kind in kinds if kind in _LABELS), "message without text")
    return label, content.first_text(*_NAMES)
