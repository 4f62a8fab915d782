import json

import pytest

from tembory_nodes.providers.presets import Preset
from tests.gateway.serving import serving
from tests.guarantees.desk import POLICIES, Desk, Model
from tests.guarantees.drivers import DRIVERS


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
    with serving(database_url, Preset.parse(shared_model.server.preset()), policies=POLICIES) as running:
        yield running


@pytest.fixture(scope="module")
def prefect_url(tmp_path_factory):
    from prefect.settings import PREFECT_API_URL, PREFECT_HOME, temporary_settings
    from prefect.testing.utilities import prefect_test_harness

    with (
        temporary_settings({PREFECT_HOME: tmp_path_factory.mktemp("prefect")}),
        prefect_test_harness(server_startup_timeout=180),
    ):
        yield PREFECT_API_URL.value()


@pytest.fixture
def desk(project, model, gateway, tmp_path, monkeypatch):
    monkeypatch.setenv("TEMBORY_POLICIES", json.dumps(POLICIES))
    (effects := tmp_path / "effects").touch()
    return Desk(model.server.url, str(effects), gateway.url, gateway.keys.create(project))


@pytest.fixture(params=DRIVERS)
def entry(request, desk, monkeypatch, tmp_path):
    if request.param == "PrefectTask":
        monkeypatch.setenv("PREFECT_API_URL", request.getfixturevalue("prefect_url"))
        monkeypatch.setenv("PREFECT_HOME", str(tmp_path))
    return DRIVERS[request.param](desk)
