"""For a plugin's author: start one, check it, and list it in an index."""

import keyword
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from tembory_nodes.contract.errors import InvalidInput, NotFound, PluginError
from tembory_nodes.marketplace.index import NAME, IndexEntry, address_of, read_index, write_index
from tembory_nodes.marketplace.install import check_fit, installed, installed_plugins
from tembory_nodes.marketplace.sources import ARCHIVES, Build, checksum_of, is_project
from tembory_nodes.marketplace.trial import PluginReport, try_plugin
from tembory_nodes.plugins.hooks import PLUGIN_API

_TEMPLATES = Path(__file__).with_name("templates")
_IMPORTED_NAMES = {"BaseModel", "ConfigDict", "Node", "Output", "Step", "Parameters", "Any"}


def scaffold(folder: Path) -> str:
    """Write a working plugin, named as the folder is. Returns the name of its node."""
    fields = _names(folder.name)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InvalidInput(f"{folder} exists already. Choose another name, or remove it.")

    def filled(text: str) -> str:
        return re.sub(r"%(\w+)%", lambda found: fields[found[1]], text)

    places = {"plugin.py": "%module%/__init__.py", "test_plugin.py": "tests/test_%module%.py"}
    for template in _TEMPLATES.glob("*.template"):
        path = folder / filled(places.get(template.stem, template.stem))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(filled(template.read_text(encoding="utf-8")), encoding="utf-8")
    return fields["node"]


def _names(given: str) -> dict[str, str]:
    package = canonicalize_name(given)
    module, words = package.replace("-", "_"), package.removeprefix("tembory-").split("-")
    if not NAME.fullmatch(given) or not words[0][0].isalpha() or not module.isidentifier():
        raise InvalidInput(
            f"{given!r} can't name a plugin. Use letters, digits and hyphens, as in tembory-sms."
        )
    is_taken = keyword.iskeyword(module) or module in {*sys.stdlib_module_names, "tembory", "tests"}
    if is_taken or package in installed():
        raise InvalidInput(f"The name {given!r} is taken. Choose another, such as tembory-my-{words[-1]}.")
    kind = "".join(word.capitalize() for word in words)
    return {
        "package": package,
        "module": module,
        "plugin": "-".join(words),
        "class": f"{kind}Node" if kind in _IMPORTED_NAMES or keyword.iskeyword(kind) else kind,
        "node": kind[0].lower() + kind[1:],
        "title": " ".join(words).capitalize(),
        "api": str(PLUGIN_API),
    }


def check(target: str) -> tuple[str, PluginReport]:
    """Check a project folder or an archive as it would be installed, or else an installed plugin."""
    if not Path(target).exists() and (package := canonicalize_name(target)) in installed_plugins():
        return package, try_plugin(package, conformance=True)
    with tempfile.TemporaryDirectory(prefix="tembory-") as folder:
        build = Build(Path(folder))
        wheel = build.fetch(address_of(target)).wheel()
        if missing := check_fit(wheel, build.reserved):
            raise PluginError(
                f"{wheel.name} can't be tried without {', '.join(missing)}. Install what it requires first.",
                code="missing_requirement",
            )
        unpacked = wheel.unpack(build.folder / "unpacked")
        return wheel.name, try_plugin(wheel.name, unpacked=unpacked, conformance=True)


def build_index(sources: Iterable[Path], output: Path, *, in_place: bool = False) -> list[IndexEntry]:
    """Add releases to the index at `output`, and put their wheels beside it. Returns the new entries."""
    output = output.resolve() / "index.json" if output.is_dir() or not output.suffix else output.resolve()
    entries = {entry.release: entry for entry in read_index(output).entries} if output.exists() else {}
    with tempfile.TemporaryDirectory(prefix="tembory-") as folder:
        releases = [
            _release(source, Build(Path(tempfile.mkdtemp(dir=folder))), output.parent, in_place)
            for given in sources
            for source in _sources_in(given.resolve())
        ]
        output.parent.mkdir(parents=True, exist_ok=True)
        for entry, wheel in releases:
            entries[entry.release] = entry
            if not in_place:
                shutil.copyfile(wheel, output.parent / entry.source)
    write_index(output, entries.values())
    return list({entry.release: entry for entry, _ in releases}.values())


def _sources_in(path: Path) -> Iterator[Path]:
    if not path.is_dir() or is_project(path):
        yield path
        return
    found = [inner for inner in sorted(path.iterdir()) if inner.name.endswith(ARCHIVES) or is_project(inner)]
    if not found:
        raise NotFound(
            f"{path} holds no pyproject.toml, no wheel and no project folder.", code="not_a_plugin"
        )
    # Wheels come last, so they replace builds of the same release.
    yield from sorted(found, key=lambda inner: inner.suffix == ".whl")


def _release(source: Path, build: Build, home: Path, in_place: bool) -> tuple[IndexEntry, Path]:
    wheel = build.fetch(source).wheel()
    entry = IndexEntry(
        name=wheel.name,
        version=wheel.version,
        description=wheel.description,
        source=Path(os.path.relpath(source, home)).as_posix() if in_place else wheel.path.name,
        checksum=checksum_of(source if in_place else wheel.path),
        plugin_api=wheel.plugin_api,
    )
    return entry, wheel.path
