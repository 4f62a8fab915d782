"""The workshop's tools. A file in the working folder stands in for its calendar."""

import json
from datetime import date
from pathlib import Path
from typing import Literal, get_args

from tembory_nodes import Claim, ToolFailed

Time = Literal["09:30", "11:00", "14:00"]
CALENDAR = Path("bookings.json")


def free_times(day: date) -> list[str]:
    """List the times that are still free on a day."""
    taken = {booking["time"] for booking in _bookings() if booking["day"] == str(day)}
    return [time for time in get_args(Time) if time not in taken]


def book(day: date, time: Time, claim: Claim) -> dict[str, str]:
    """Book an appointment, and return its reference."""
    if time not in free_times(day):
        raise ToolFailed(f"{time} is taken on {day}.")
    # A real calendar would take this key too, and drop a second request that carries it.
    booking = {"reference": f"B-{claim.idempotency_key[-6:].upper()}", "day": str(day), "time": time}
    CALENDAR.write_text(json.dumps([*_bookings(), booking]))
    return booking


def cancel(reference: str) -> str:
    """Cancel an appointment by its reference."""
    kept = [booking for booking in _bookings() if booking["reference"] != reference]
    if kept == _bookings():
        raise ToolFailed(f"No appointment has the reference {reference}.")
    CALENDAR.write_text(json.dumps(kept))
    return f"Cancelled {reference}."


def _bookings() -> list[dict[str, str]]:
    return json.loads(CALENDAR.read_text()) if CALENDAR.exists() else []
