import pytest

import tembory_nodes
from tests.public_api import extends, listing, pinned


def test_the_public_api_is_the_pinned_one():
    offered = set(listing())
    assert offered - {*pinned()} == set(), "For a deliberate addition, run: python -m tests.public_api"
    broken = [line for line in {*pinned()} - offered if not any(extends(one, line) for one in offered)]
    assert broken == [], "Programs rely on these."


@pytest.mark.parametrize(
    ("earlier", "line", "holds"),
    [
        ("python f(a, *, b=1)", "python f(a, c=2, *, d=3, b=1)", True),
        ("python f()", "python f(*, a=1)", True),
        ("python f(a, b=1)", "python f(a, c=2, b=1)", False),
        ("python f(a, b=1)", "python f(a, b=2)", False),
        ("python f(a)", "python f(a, *, b)", False),
        ("python f(a)", "python g(a)", False),
        ("command tembory x id --json", "command tembory x id --by --json", True),
        ("command tembory x id --json", "command tembory x id other --json", False),
        ("command tembory x id --json", "command tembory x id", False),
        ("node n -> default error", "node n -> default error paused", True),
        ("node n -> default error", "node n -> default paused error", False),
    ],
)
def test_only_an_optional_addition_keeps_a_line(earlier, line, holds):
    assert extends(line, earlier) == holds


def test_the_package_offers_its_exports_and_nothing_else():
    assert dir(tembory_nodes) == sorted(tembory_nodes.__all__)
    with pytest.raises(AttributeError, match="Guard"):
        tembory_nodes.Guard  # noqa: B018 - The lookup is what is tested.
