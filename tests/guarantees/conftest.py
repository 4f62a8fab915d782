import json

import pytest

from tests.gateway.serving import every_api, serving
from tests.guarantees import drivers
from tests.guarantees.desk import POLICIES, Desk, Model

UNGUARDED = {"ask_for_person": {"kind": "read"}}


@pytest.fixture(scope="module")
def shared_model():
    model = Model()
    with model.server:
        yield model


@pytest.fixture
def model(shared_model):
    shared_model.plans.clear()
    shared_model.requests.clear()
    return shared_model


@pytest.fixture(scope="module")
def gateway(database_url, shared_model):
    with serving(database_url, every_api(shared_model.server), policies=POLICIES | UNGUARDED) as running:
        yield running


@pytest.fixture
def desk(project, model, gateway, tmp_path, monkeypatch):
    monkeypatch.setenv("TEMBORY_POLICIES", json.dumps(POLICIES))
    (effects := tmp_path / "effects").touch()
    return Desk(model.server.url, str(effects), gateway.url, gateway.keys.create(project))


@pytest.fixture
def entry_named(desk):
    return lambda name: getattr(drivers, name)(desk)


@pytest.fixture(params=drivers.QUICK)
def entry(request, entry_named):
    return entry_named(request.param)
