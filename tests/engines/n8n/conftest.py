import pytest

from tests.engines.n8n.support import Service


@pytest.fixture
def service():
    with Service() as running:
        yield running
