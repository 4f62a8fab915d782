import json
import shutil
import tomllib

import pytest

from tembory_nodes.marketplace.authoring import build_index
from tembory_nodes.marketplace.index import MAX_INDEX_BYTES, load_index, shipped_index
from tembory_nodes.marketplace.sources import checksum_of
from tests.marketplace.scratch import NODE, ROOT, wheel
from tests.support import refused

ENTRY = {
    "name": "sms",
    "version": "1.0",
    "source": "sms.whl",
    "checksum": "sha256:" + "a" * 64,
    "pluginApi": 1,
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        content = json.dumps({"plugins": content}).encode() if isinstance(content, list) else content
        (tmp_path / "index.json").write_bytes(content)
        return load_index(str(tmp_path))

    return read


def test_the_shipped_index_lists_only_our_own_folders_as_they_are_now():
    index = shipped_index()
    assert index.names == {"tembory-redact"}
    for entry in index.entries:
        folder = index.source_of(entry)
        project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        assert (folder.parent, project["dependencies"]) == (ROOT / "examples", [])
        assert (entry.name, entry.version, entry.description, entry.checksum) == (
            *(project[field] for field in ("name", "version", "description")),
            checksum_of(folder),
        ), f"Run: tembory plugins index examples/{folder.name} --in-place -o examples/plugin-index.json"


def test_a_folders_checksum_follows_its_source_and_not_its_leftovers_or_line_endings(tmp_path):
    folder = shutil.copytree(ROOT / "examples/tembory-redact", tmp_path / "copy")
    checksum, module = checksum_of(folder), folder / "tembory_redact/scanning.py"
    wheel(folder / "dist")
    module.write_bytes(module.read_bytes().replace(b"\n", b"\r\n"))
    assert checksum_of(folder) == checksum
    moved = module.rename(module.with_name("other.py"))
    assert checksum_of(folder) != checksum
    moved.rename(module).write_bytes(module.read_bytes() + b"#")
    assert checksum_of(folder) != checksum


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_an_index_reads_as_people_save_it(read, encoding):
    typed = ENTRY | {"name": " SMS ", "checksum": "A" * 64, "description": None, "addedLater": True}
    text = json.dumps({"plugins": [typed, ENTRY]}, indent="\t").replace("\n", "\r\n")
    assert read(text.encode(encoding)).entries == read([ENTRY]).entries


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "no JSON"),
        (b"<html>Sign in</html>", "no JSON"),
        (b'{"plugins": [],}', "line 1"),
        (b"[" * 100_000, "no JSON"),
        (b"\x1f\x8b\x08", "UTF-8"),
        (b"[]", "must be an object"),
        (b"{}", "plugins"),
        (b'{"format": 2, "plugins": []}', "format"),
        ([ENTRY | {"checksum": "md5:00"}], "checksum"),
        ([ENTRY | {"version": "latest"}], "version"),
        ([ENTRY | {"name": "--upgrade"}], "name"),
        ([ENTRY | {"name": "tembory_nodes"}], "name"),
        ([{"name": "sms"}], "source"),
        ([ENTRY, ENTRY | {"source": "other.whl"}], "sms 1.0 is listed twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_index_is_refused_with_its_name_and_flaw(read, content, said):
    message = str(refused("invalid_index", read, content))
    assert "index.json" in message
    assert said in message


def test_an_index_that_is_too_large_or_missing_is_refused(read, site):
    refused("limit_exceeded", read, b" " * (MAX_INDEX_BYTES + 1))
    assert "404" in str(refused("unreachable_source", load_index, f"{site}/gone.json"))


def test_plain_http_is_refused_except_on_loopback(read, site, monkeypatch):
    read([ENTRY])
    assert load_index(f"{site}/index.json").names == {"sms"}
    monkeypatch.setattr("tembory_nodes.marketplace.index._LOOPBACK", ())
    refused("insecure_source", load_index, f"{site}/index.json")


def test_the_newest_stable_release_that_fits_is_chosen(read):
    releases = [
        {"version": "1.9"},
        {"version": "1.10"},
        {"version": "2.0rc1"},
        {"version": "3", "pluginApi": 2},
    ]
    index = read([ENTRY | release for release in releases])
    assert [index.find("SMS").version, index.find("sms", "2.0rc1").version] == ["1.10", "2.0rc1"]
    assert [entry.version for entry in index.search()] == ["1.10"]


def test_a_search_needs_every_word(read):
    index = read(
        [ENTRY | {"description": "Sends Texts"}, ENTRY | {"name": "mail", "description": "Sends mail"}]
    )
    found = [[entry.name for entry in index.search(query)] for query in ("sends", "texts SMS", "mail texts")]
    assert found == [["mail", "sms"], ["sms"], []]


def test_the_setting_names_the_index(read, tmp_path, monkeypatch):
    read([ENTRY])
    monkeypatch.setenv("TEMBORY_PLUGIN_INDEX", str(tmp_path / "index.json"))
    assert load_index().names == {"sms"}


def test_building_adds_to_an_index_and_a_failure_leaves_it_as_it_was(tmp_path):
    public = tmp_path / "public"
    build_index([wheel(tmp_path)], public)
    build_index([wheel(tmp_path, version="1.1")], public)
    before = {path: path.read_bytes() for path in public.iterdir()}
    sources = [wheel(tmp_path, NODE + "# changed"), wheel(tmp_path, name="library", is_plugin=False)]

    refused("not_a_plugin", build_index, sources, public)

    assert {path: path.read_bytes() for path in public.iterdir()} == before
    index = load_index(str(public))
    assert [(entry.version, checksum_of(index.source_of(entry))) for entry in index.entries] == [
        (version, entry.checksum) for version, entry in zip(["1.0", "1.1"], index.entries, strict=True)
    ]


def test_an_index_is_rebuilt_from_its_own_folder(tmp_path):
    wheel(tmp_path)
    assert (
        build_index([tmp_path], tmp_path)
        == build_index([tmp_path], tmp_path)
        == load_index(str(tmp_path)).entries
    )


def test_an_indexs_text_stays_text_in_the_terminal(read, cli, tmp_path):
    read([ENTRY | {"description": "[bold]x\x1b[2J", "pluginApi": 2}])
    shown = cli("plugins", "search", "--index", tmp_path).stdout
    assert "[bold]x\\x1b[2J (needs plugin API 2)" in shown
