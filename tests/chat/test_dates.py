"""The expected texts are those of Java 17's DateTimeFormatter, given the language's main country."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from tembory_nodes.chat.dates import format_date, local_now


@pytest.mark.parametrize(
    ("zone", "pattern", "expected"),
    [
        ("Europe/Berlin", "O|OOOO|ZZZZ|z|VV", "GMT+1|GMT+01:00|GMT+01:00|CET|Europe/Berlin"),
        ("Asia/Kolkata", "O|X|x|xxx", "GMT+5:30|+0530|+0530|+05:30"),
        ("UTC", "O|ZZZZ|X|xx", "GMT|GMT|Z|+0000"),
        ("UTC", "HH:mm[:ss] 'o''clock' SSSSSS n", "14:07:09 o'clock 999700 999700000"),
    ],
)
def test_zones_and_fractions(zone, pattern, expected):
    assert format_date(datetime(2027, 1, 1, 14, 7, 9, 999_700, ZoneInfo(zone)), pattern, "en") == expected


@pytest.mark.parametrize(
    ("day", "language", "expected"),
    [
        ("2027-01-01", "de", "2026-53 0"),
        ("2027-01-01", "en-US", "2027-01 1"),
        ("2026-12-27", "en-US", "2027-01 5"),
        ("2026-12-27", "en-GB", "2026-52 4"),
        ("2024-12-30", "fr", "2025-01 5"),
    ],
)
def test_weeks_are_counted_as_in_the_users_country(day, language, expected):
    assert format_date(datetime.fromisoformat(f"{day}T12:00Z"), "YYYY-ww W", language) == expected


def test_the_hosts_zone_is_known_by_name(monkeypatch):
    monkeypatch.setenv("TZ", "America/Sao_Paulo")
    assert format_date(local_now(), "VV O", "en") == "America/Sao_Paulo GMT-3"
