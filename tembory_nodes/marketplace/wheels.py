"""What a wheel says about itself, read without running any of it."""

import ast
import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import EntryPoint, PathDistribution
from pathlib import Path
from typing import Self

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

from tembory_nodes.contract.errors import PluginError
from tembory_nodes.marketplace.index import HOST
from tembory_nodes.plugins.hooks import ENTRY_POINT_GROUP, PLUGIN_API


@dataclass(frozen=True)
class Wheel:
    path: Path
    name: str
    version: str
    description: str
    python: SpecifierSet
    requirements: list[Requirement]
    entry_points: list[EntryPoint]
    files: list[str]
    """Paths from the folder that it installs into."""
    plugin_api: int

    @classmethod
    def read(cls, path: Path) -> Self:
        """Raises PluginError unless it is a wheel with a plugin in it."""
        try:
            with zipfile.ZipFile(path) as archive:
                wheel = cls._of(path, archive)
        except (zipfile.BadZipFile, zlib.error, KeyError, TypeError, ValueError) as error:
            raise PluginError(f"{path.name} is no valid wheel ({error}).", code="not_a_plugin") from None
        if wheel.name == HOST or not wheel.entry_points:
            raise PluginError(
                f"{wheel.name} is no plugin. A plugin is a package of its own, whose pyproject.toml names "
                f"its module under [project.entry-points.{ENTRY_POINT_GROUP}].",
                code="not_a_plugin",
                plugin=wheel.name,
            )
        return wheel

    @classmethod
    def _of(cls, path: Path, archive: zipfile.ZipFile) -> Self:
        name, version, *_ = parse_wheel_filename(path.name)
        folders = [folder for folder in zipfile.Path(archive).iterdir() if folder.name.endswith(".dist-info")]
        if len(folders) != 1:
            raise ValueError("it must hold one .dist-info folder")
        distribution = PathDistribution(folders[0])
        fields = {key.lower(): distribution.metadata[key] for key in distribution.metadata}
        if canonicalize_name(fields["name"]) != name:
            raise ValueError(f"it holds {fields['name']}")
        points = list(distribution.entry_points.select(group=ENTRY_POINT_GROUP))
        stated = {_stated_api(archive, point) for point in points}
        return cls(
            path,
            name,
            str(version),
            fields.get("summary", ""),
            SpecifierSet(fields.get("requires-python", "")),
            [Requirement(line) for line in distribution.requires or ()],
            points,
            [_installed_path(file) for file in archive.namelist() if not file.endswith("/")],
            max(stated - {PLUGIN_API}, default=PLUGIN_API),
        )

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
