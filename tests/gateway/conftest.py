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
def sign_in(gateway, project):
    opened = []

    def sign_in(name="", role="operator", label="support desk", gateway=gateway):
        opened.append(http := gateway.http())
        http.follow_redirects = True
        key = gateway.keys.create(project, role, label)
        http.post("/inspector/sign-in", data={"key": key, "name": name}).raise_for_status()
        return http

    yield sign_in
    for http in opened:
        http.close()


@pytest.fixture
def mara(sign_in):
    return sign_in("Mara")


@pytest.fixture
def stranger(gateway):
    """An operator of another project."""
    with gateway.http(gateway.keys.create(f"other-{uuid4().hex}", "operator")) as http:
        yield http
