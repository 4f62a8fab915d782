"""Each adapter checks its framework's version on import."""

import importlib
import sys
from importlib.metadata import version

import pytest
from packaging.specifiers import SpecifierSet

from tembory_nodes import TemboryError


@pytest.mark.parametrize("installed", ["0.0.1", "99.0"])
@pytest.mark.parametrize("package", ["langchain", "openai-agents", "pydantic-ai-slim"])
def test_a_version_outside_the_range_is_refused_with_the_remedy(package, installed, tmp_path, monkeypatch):
    name, real = package.replace("-", "_"), version(package)
    (record := tmp_path / f"{name}-{installed}.dist-info").mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: {installed}\n")
    monkeypatch.syspath_prepend(tmp_path)
    adapter = f"tembory_nodes.engines.{name.removesuffix('_slim')}"
    monkeypatch.delitem(sys.modules, adapter, raising=False)

    with pytest.raises(TemboryError, match=f"{installed} is installed") as refused:
        importlib.import_module(adapter)

    supported = refused.value.facts["supported"]
    assert refused.value.code == "unsupported_library"
    assert real in SpecifierSet(supported)
    assert str(refused.value).endswith(f"pip install '{package}{supported}'")
