from uuid import uuid4

import pytest

from tests.gateway.serving import serving

POLICIES = {"refund": {"approval": True}, "get_price": {"kind": "read"}}


@pytest.fixture(scope="session")
def gateway(database_url):
    with serving(database_url, policies=POLICIES) as running:
        yield running


@pytest.fixture
def agent(gateway, project):
    with gateway.http(gateway.keys.create(project)) as http:
        yield http


@pytest.fixture
def operator(gateway, project):
    with gateway.http(gateway.keys.create(project, "operator", "support desk")) as http:
        yield http


@pytest.fixture
def stranger(gateway):
    """An operator of another project."""
    with gateway.http(gateway.keys.create(f"other-{uuid4().hex}", "operator")) as http:
        yield http
