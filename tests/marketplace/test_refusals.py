"""What is refused before anyone is asked, and so before any of the plugin's code runs."""

import json

import pytest

from tembory_nodes.marketplace.authoring import build_index, scaffold
from tembory_nodes.marketplace.index import load_index, shipped_index
from tembory_nodes.marketplace.install import install
from tembory_nodes.marketplace.sources import is_git_url
from tests.marketplace.scratch import NODE, wheel
from tests.support import refused


def never(plan):
    pytest.fail(f"It got as far as {plan.subject!r}.")


def refusal(code, target, index=None):
    return str(refused(code, install, str(target), load_index(index and str(index)), never))


@pytest.fixture
def index(tmp_path):
    build_index([wheel(tmp_path / "built")], tmp_path)
    return tmp_path / "index.json"


def edit(index, **fields):
    document = json.loads(index.read_text())
    document["plugins"][0] |= fields
    index.write_text(json.dumps(document))


def test_a_wheel_that_changed_since_it_was_listed(index, tmp_path, site):
    wheel(tmp_path, NODE + "# changed")
    for place in (index, f"{site}/index.json"):
        assert "hello-1.0-py3-none-any.whl has the checksum" in refusal("checksum_mismatch", "hello", place)


def test_a_listed_name_is_not_taken_for_a_folder_of_that_name(index, tmp_path, monkeypatch):
    edit(index, checksum="0" * 64)
    scaffold(tmp_path / "hello")
    monkeypatch.chdir(tmp_path)
    refusal("checksum_mismatch", "hello", index)


def test_another_plugin_api_in_the_index_or_in_the_wheel(index, tmp_path):
    edit(index, pluginApi=2)
    assert "hello needs plugin API 2" in refusal("incompatible_plugin", "hello", index)
    for stated in ("TEMBORY_PLUGIN_API = 2", "TEMBORY_PLUGIN_API: int = 2"):
        assert "hello needs plugin API 2" in refusal("incompatible_plugin", wheel(tmp_path, stated))


def test_a_source_that_is_another_package_than_the_index_says(index):
    edit(index, name="other")
    assert "it is hello 1.0" in refusal("invalid_index", "other", index)


@pytest.mark.parametrize(
    ("code", "made", "said"),
    [
        ("incompatible_plugin", {"metadata": ["Requires-Python: <3"]}, "needs Python <3"),
        ("incompatible_plugin", {"metadata": ["Requires-Dist: pydantic<2"]}, "needs pydantic<2"),
        ("incompatible_plugin", {"metadata": ["Requires-Dist: tembory-nodes>=99"]}, "tembory-nodes>=99"),
        ("incompatible_plugin", {"metadata": ["Requires-Dist: tembory-redact"]}, "Install that first"),
        ("name_conflict", {"module": "json"}, "module named json"),
        ("name_conflict", {"module": "httpx"}, "would overwrite httpx/__init__.py"),
        ("name_conflict", {"name": "tembory"}, "both call their plugin 'tembory'"),
        ("not_a_plugin", {"is_plugin": False}, "[project.entry-points.tembory_nodes]"),
    ],
)
def test_a_wheel_that_does_not_fit(tmp_path, code, made, said):
    assert said in refusal(code, wheel(tmp_path, **made))


def test_what_is_no_plugin_at_all(tmp_path):
    (cut := wheel(tmp_path)).write_bytes(cut.read_bytes()[:200])
    (tmp_path / "notes.txt").touch()
    assert "no valid wheel" in refusal("not_a_plugin", cut)
    assert "no pyproject.toml" in refusal("not_a_plugin", tmp_path)
    assert "no wheel, source archive" in refusal("not_a_plugin", tmp_path / "notes.txt")
    assert "does not exist" in refusal("unreachable_source", tmp_path / "gone")


def test_an_unlisted_name_is_looked_for_nowhere_else():
    assert "Did you mean 'tembory-redact'" in refusal("unknown_plugin", "tembory-redcat")
    assert "as 0.1.0, not 9" in refusal("unknown_plugin", "tembory-redact==9")


def test_a_token_in_a_url_is_never_shown(site):
    url = site.replace("://", "://ana:s3cret@") + "/gone.whl?token=s3cret"
    said = refusal("unreachable_source", url)
    assert "404" in said
    assert "s3cret" not in said

    class Declined(Exception): ...

    def decline(plan):
        raise Declined(" ".join(map(str, [plan.source, *plan.commands])))

    with pytest.raises(Declined, match="git clone") as asked:
        install(f"git+{url.partition('?')[0]}", shipped_index(), decline)
    assert "s3cret" not in str(asked.value)


@pytest.mark.parametrize(
    ("target", "is_git"),
    [
        ("git+file:///srv/plugin@v1", True),
        ("git@example.com:team/plugin.git", True),
        ("https://example.com/team/plugin.git@main", True),
        ("https://example.com/plugin-1.0.tar.gz", False),
        ("./plugin", False),
    ],
)
def test_git_urls_are_told_from_others(target, is_git):
    assert is_git_url(target) == is_git
