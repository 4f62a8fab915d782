import pytest

from tests.engines.n8n.support import Service
from tests.engines.n8n.tool_rig import serving


@pytest.fixture
def service():
    with serving(Service) as running:
        yield running
