"""What a wheel says about itself, read without running any of it."""

import ast
import zipfile
import zlib
from contextlib import suppress
from importlib.metadata import EntryPoint, PathDistribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

from tembory_nodes.contract.errors import PluginError
from tembory_nodes.marketplace.index import HOST
from tembory_nodes.plugins.hooks import ENTRY_POINT_GROUP, PLUGIN_API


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
        """Paths from the folder that it installs into."""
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
    """One that is computed, or a module that does not parse, is found out when the plugin is tried."""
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
