import pytest

import tembory_nodes
from tests.public_api import PINNED, listing


def test_the_public_api_is_the_pinned_one():
    assert listing() == PINNED.read_text(encoding="utf-8").splitlines(), (
        "Released lines may only grow. For a deliberate addition, run: python -m tests.public_api"
    )


def test_the_package_offers_its_exports_and_nothing_else():
    assert dir(tembory_nodes) == sorted(tembory_nodes.__all__)
    with pytest.raises(AttributeError, match="Guard"):
        tembory_nodes.Guard  # noqa: B018 - The lookup is what is tested.
