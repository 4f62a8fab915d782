"""Times as a context shows them: in the project's zone, and in English whatever the machine's locale."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from tembory_nodes.contract.values import in_zone

_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_PAUSE = timedelta(hours=1)


def day(moment: datetime) -> str:
    return f"{_WEEKDAYS[moment.weekday()]} {moment.date()}"


def day_and_time(moment: datetime) -> str:
    return f"{day(moment)} {moment:%H:%M}"


def with_zone(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M %Z}"


def rezoned(shown: str, zone: ZoneInfo) -> str:
    """Convert a time that `with_zone` wrote in UTC to another zone."""
    if zone.key == "UTC":
        return shown
    return with_zone(in_zone(datetime.fromisoformat(shown.removesuffix(" UTC")).replace(tzinfo=UTC), zone))


def is_after_a_pause(moment: datetime, before: datetime) -> bool:
    return moment.date() != before.date() or abs(moment - before) > _PAUSE
