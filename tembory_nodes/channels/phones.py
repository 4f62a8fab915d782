"""Mobile numbers that have a long and a short spelling. WhatsApp uses the one that the account was opened
with.
"""

import re

_PHONE_ID = re.compile(r"(wa:|phone:|sms:\+)(\d{11,13})")
# Each plan has the digits before the optional ones, the optional digits, and the digits after them.
_PLANS = (
    (r"55[1-9]{2}", "9", r"[6-9]\d{7}"),  # Brazil. Eight digits that start with 2 to 5 are a landline's.
    ("52", "1", r"[2-9]\d{9}"),  # Mexico
    ("54", "9", r"[1-3]\d{9}"),  # Argentina
    ("225", "01", r"[0457][0-3]\d{6}"),  # Côte d'Ivoire, where the digits name the operator
    ("225", "05", r"[04-9][4-6]\d{6}"),
    ("225", "07", r"[04-9][7-9]\d{6}"),
    ("229", "01", r"[4-69]\d{7}"),  # Benin
)


def other_spellings(conversation_id: str) -> list[str]:
    """The id of the same mobile in its other spelling, if it has one."""
    if not (phone := _PHONE_ID.fullmatch(conversation_id)):
        return []
    for start, extra, end in _PLANS:
        if number := re.fullmatch(f"({start})({extra})?({end})", phone[2]):
            return [f"{phone[1]}{number[1]}{'' if number[2] else extra}{number[3]}"]
    return []
