"""From a path, a URL or a git repository to a wheel. Nothing of the plugin runs before `Build.wheel`."""

import ast
import hashlib
import re
import tomllib
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.metadata import EntryPoint, PathDistribution
from pathlib import Path
from typing import Self
from urllib.parse import parse_qs, unquote

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

from tembory_nodes.contract.errors import InvalidInput, NotFound, PluginError
from tembory_nodes.contract.files import decode
from tembory_nodes.contract.secrets import hide_secrets
from tembory_nodes.contract.settings import MIB
from tembory_nodes.marketplace.index import HOST, Address, chunks, shipped_index
from tembory_nodes.marketplace.processes import Command, build_command
from tembory_nodes.plugins.hooks import ENTRY_POINT_GROUP, PLUGIN_API

_MAX_ARCHIVE_BYTES = 1024 * MIB
ARCHIVES = (".whl", ".tar.gz", ".zip")

_GIT_URL = re.compile(r"git\+\w+://|(ssh|git)://|[\w.-]+@[\w.-]+:|https?://[^#]*\.git([@#]|$)")
_GIT_PARTS = re.compile(
    r"(?P<url>(?:\w+://[^/]*|[^:]*:)[^@#]*)(?:@(?P<revision>[^#]+))?(?:#(?P<options>.*))?"
)
_LEFTOVERS = re.compile(r"\..*|__pycache__|build|dist|venv|.*\.egg-info")


class Wheel:
    def __init__(self, path: Path) -> None:
        """Raises PluginError unless it is a wheel with a plugin in it."""
        self.path = path
        try:
            with zipfile.ZipFile(path) as archive:
                self._read(archive)
        except (zipfile.BadZipFile, zlib.error, KeyError, TypeError, ValueError) as error:
            raise PluginError(f"{path.name} is no valid wheel ({error}).", code="not_a_plugin") from None
        if self.name == HOST or not self.entry_points:
            raise PluginError(
                f"{self.name} is no plugin. A plugin is a package of its own, whose pyproject.toml names "
                f"its module under [project.entry-points.{ENTRY_POINT_GROUP}].",
                code="not_a_plugin",
                plugin=self.name,
            )

    def _read(self, archive: zipfile.ZipFile) -> None:
        name, version, *_ = parse_wheel_filename(self.path.name)
        folders = [folder for folder in zipfile.Path(archive).iterdir() if folder.name.endswith(".dist-info")]
        if len(folders) != 1:
            raise ValueError("it must hold one .dist-info folder")
        distribution = PathDistribution(folders[0])
        fields = {key.lower(): distribution.metadata[key] for key in distribution.metadata}
        if canonicalize_name(fields["name"]) != name:
            raise ValueError(f"it holds {fields['name']}")
        self.name: str = name
        self.version = str(version)
        self.description = fields.get("summary", "")
        self.python = SpecifierSet(fields.get("requires-python", ""))
        self.requirements = [Requirement(line) for line in distribution.requires or ()]
        self.entry_points = distribution.entry_points.select(group=ENTRY_POINT_GROUP)
        self.files = [_installed_path(file) for file in archive.namelist() if not file.endswith("/")]
        """The wheel's files, as paths relative to the folder that it is installed into."""
        stated = {_stated_api(archive, point) for point in self.entry_points}
        self.plugin_api = max(stated - {PLUGIN_API}, default=PLUGIN_API)

    def unpack(self, folder: Path) -> Path:
        """A folder from which it can be imported, though it is not installed."""
        with zipfile.ZipFile(self.path) as archive:
            for member in archive.infolist():
                member.filename = _installed_path(member.filename) or member.filename
                archive.extract(member, folder)
        return folder


def _installed_path(file: str) -> str:
    top, *rest = file.split("/", 2)
    is_library = top.endswith(".data") and len(rest) == 2 and rest[0] in ("purelib", "platlib")
    return rest[1] if is_library else file


def _stated_api(archive: zipfile.ZipFile, point: EntryPoint) -> int:
    """The plugin API that the module states as a constant, or else the current one. The trial catches other
    cases.
    """
    stem = point.value.partition(":")[0].strip().replace(".", "/")
    for file in (f"{stem}/__init__.py", f"{stem}.py"):
        with suppress(KeyError, SyntaxError, ValueError):
            for statement in ast.parse(archive.read(file)).body:
                match statement:
                    case ast.Assign([ast.Name("TEMBORY_PLUGIN_API")], ast.Constant(int(api))) | ast.AnnAssign(
                        ast.Name("TEMBORY_PLUGIN_API"), value=ast.Constant(int(api))
                    ):
                        return api
    return PLUGIN_API


class Build:
    """One plugin on its way to a wheel, in a temporary folder. Call `fetch` or `clone` first."""

    def __init__(self, folder: Path, indexed: Iterable[str] = (), plugin: str | None = None) -> None:
        """`plugin` is the package's name, if an index gives it."""
        self.folder, self._plugin = folder, plugin
        self.reserved = {HOST, *shipped_index().names, *indexed}
        """Package names that must never be installed from a public registry, where a stranger may own them.
        """
        self.commands: list[Command] = []
        """The commands that build a wheel into `built`. There are none if the source is a wheel."""
        self.built = folder / "built"

    def wheel(self) -> Wheel:
        for command in self.commands:
            # Rewrite the constraints, since a clone may just have revealed the package's name.
            self._barred()
            command.run(f"{self.label} could not be built", "build_failed")
        return Wheel(next(self.built.glob("*.whl")) if self.commands else self._source)

    def constraints(self, name: str, versions: dict[str, str], free: str | None = None) -> Path:
        """Write a constraints file that pins `versions`, and forbids every other reserved name except `free`."""
        lines = [f"{package}=={version}" for package, version in versions.items()]
        lines += [f"{package}<0" for package in self.reserved - {*versions, free}]
        (path := self.folder / name).write_text("\n".join(lines), encoding="utf-8")
        return path

    def fetch(self, address: Address, checksum: str | None = None) -> Self:
        """Get the source. One with a checksum is copied first, so that it can't change between check and
        build.
        """
        label = hide_secrets(address)
        if isinstance(address, Path) and address.is_dir():
            path = self._copy_project(address) if checksum else address
        else:
            path = self._copy_archive(address)
        if checksum and (found := checksum_of(path)) != checksum:
            raise PluginError(
                f"{label} has the checksum {found}, and the index says {checksum}. It has changed since it "
                "was listed, so none of it was run. Tell the index's owner.",
                code="checksum_mismatch",
            )
        if path.is_dir() and not is_project(path):
            raise PluginError(f"{label} is no plugin: it has no pyproject.toml.", code="not_a_plugin")
        return self._plan(label, path)

    def clone(self, target: str) -> Self:
        """Takes pip's form, git+URL@REVISION#subdirectory=FOLDER."""
        parts = _GIT_PARTS.fullmatch(target.removeprefix("git+"))
        if parts is None or (parts["revision"] or "").startswith("-"):
            raise InvalidInput(
                f"{hide_secrets(target)!r} is no git URL. Write git+https://HOST/PATH@REVISION."
            )
        clone = self.folder / "clone"
        steps = [Command(["git", "clone", "--quiet", "--", parts["url"], clone])]
        if parts["revision"]:
            steps.append(Command(["git", "-C", clone, "checkout", "--quiet", parts["revision"], "--"]))
        inner = parse_qs(parts["options"] or "").get("subdirectory", [""])[0]
        return self._plan(hide_secrets(target), clone / inner.lstrip("/"), *steps)

    def _plan(self, label: str, source: Path, *first: Command) -> Self:
        self.label: str = label
        self._source: Path = source
        if first or source.suffix != ".whl":
            self.commands = [*first, build_command(source, self.built, self._barred())]
        return self

    def _barred(self) -> Path:
        """Write the build's constraints. The plugin's own name stays allowed, since pip applies them to it
        too.
        """
        return self.constraints("barred.txt", {}, free=self._plugin or _package_name(self._source))

    def _copy_project(self, project: Path) -> Path:
        copy = self.folder / "project" / project.name
        copy.mkdir(parents=True)
        for file in _project_files(project):
            (target := copy / file.relative_to(project)).parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(file.read_bytes())
        return copy

    def _copy_archive(self, address: Address) -> Path:
        if isinstance(address, Path) and not address.exists():
            raise NotFound(f"{address} does not exist.", code="unreachable_source")
        name = address.name if isinstance(address, Path) else Path(unquote(address.path)).name
        if not name.endswith(ARCHIVES):
            raise PluginError(
                f"{hide_secrets(address)} is no wheel, source archive or project folder. "
                "The URL of a git repository starts with git+.",
                code="not_a_plugin",
            )
        with (path := self.folder / name).open("wb") as file:
            file.writelines(chunks(address, _MAX_ARCHIVE_BYTES))
        return path


def is_git_url(target: str) -> bool:
    return _GIT_URL.match(target) is not None


def is_project(path: Path) -> bool:
    return (path / "pyproject.toml").is_file() or (path / "setup.py").is_file()


def _package_name(project: Path) -> str:
    """The package's name, as far as it can be told without a build."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        declared = tomllib.loads(decode((project / "pyproject.toml").read_bytes()))
        return canonicalize_name(str(declared["project"]["name"]))
    is_archive = project.name.endswith(ARCHIVES)
    return canonicalize_name(project.name.rpartition("-")[0] if is_archive else project.name)


def checksum_of(path: Path) -> str:
    """The checksum of a file's bytes, or of a folder's names and contents with line endings as git stores
    them.
    """
    if path.is_file():
        with path.open("rb") as archive:
            return f"sha256:{hashlib.file_digest(archive, 'sha256').hexdigest()}"
    listing = hashlib.sha256()
    for name, file in sorted((file.relative_to(path).as_posix(), file) for file in _project_files(path)):
        content = file.read_bytes()
        content = content if b"\0" in content else content.replace(b"\r\n", b"\n")
        listing.update(name.encode(errors="surrogateescape") + b"\0" + hashlib.sha256(content).digest())
    return f"sha256:{listing.hexdigest()}"


def _project_files(folder: Path, is_top: bool = True) -> Iterator[Path]:
    for path in folder.iterdir():
        if _LEFTOVERS.fullmatch(path.name) if is_top else path.name in ("__pycache__", ".DS_Store"):
            continue
        if path.is_file():
            yield path
        elif not path.is_symlink():
            yield from _project_files(path, is_top=False)
