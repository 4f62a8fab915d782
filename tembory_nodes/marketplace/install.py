"""Installing and uninstalling: all of it or nothing, and no other package changes."""

import hashlib
import importlib
import platform
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.metadata import Distribution, distributions
from pathlib import Path

from filelock import FileLock
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from tembory_nodes.contract.errors import NotFound, PluginError
from tembory_nodes.marketplace.index import HOST, NAME, Index, IndexEntry, address_of, require_api
from tembory_nodes.marketplace.processes import Command, install_command, uninstall_command
from tembory_nodes.marketplace.sources import ARCHIVES, Build, Wheel, is_git_url
from tembory_nodes.marketplace.trial import PluginReport, require_working
from tembory_nodes.plugins.hooks import ENTRY_POINT_GROUP

_NO_REGISTRY = ("--no-deps", "--no-index", "--force-reinstall")


@dataclass(frozen=True)
class Plan:
    subject: str
    commands: list[Command]
    source: str | None = None
    checksum: str | None = None
    """The source's checksum, which has already been verified."""


Approval = Callable[[Plan], None]
"""Shows a plan, and raises unless it may be carried out."""


def install(target: str, index: Index, approve: Approval) -> tuple[str, str, PluginReport | None]:
    """`target` is NAME or NAME==VERSION in the index, a path, the URL of an archive, or a git URL.

    Returns the package, its version, and a report unless it was there already.
    """
    entry = _entry(target, index)
    if entry and (present := installed_plugins().get(entry.name)):
        have, listed = Version(present.version), Version(entry.version)
        if have == listed or (have > listed and "==" not in target):
            return entry.name, present.version, None
    with tempfile.TemporaryDirectory(prefix="tembory-") as folder:
        build = Build(Path(folder), index.names, entry.name if entry else None)
        if entry:
            build.fetch(index.source_of(entry), entry.checksum)
        elif is_git_url(target):
            build.clone(target)
        else:
            build.fetch(address_of(target))
        wheel = _approved_wheel(build, entry, approve)
        with _exclusively():
            return wheel.name, wheel.version, _put_in_place(wheel, build)


def uninstall(name: str, approve: Approval) -> str:
    """Uninstall by the name of a package or of its plugin, and return the package's name. No plugin is
    loaded.
    """
    plugins = installed_plugins()
    by_plugin = (package for package, found in plugins.items() if name in _plugin_names(found))
    package = canonicalize_name(name) if canonicalize_name(name) in plugins else next(by_plugin, None)
    if package is None:
        known = f"The plugins are: {', '.join(plugins)}." if plugins else "There are none."
        raise NotFound(f"No plugin named '{name}' is installed. {known}", code="unknown_plugin", plugin=name)
    for other, found in installed().items():
        needs = filter(_applies, _requirements_of(found))
        if other != package and package in {canonicalize_name(needed.name) for needed in needs}:
            raise PluginError(f"{other} needs {package}. Uninstall that first.", code="plugin_in_use")
    command = uninstall_command(package)
    approve(Plan(f"Uninstall {package} {plugins[package].version}", [command]))
    with _exclusively():
        command.run(f"{package} could not be uninstalled")
    if package in installed_plugins():
        where = plugins[package].locate_file("")
        raise PluginError(f"{package} is in {where}, outside this environment. Remove it there.")
    return package


def _entry(target: str, index: Index) -> IndexEntry | None:
    """The index entry that `target` names. A listed name wins over a folder of that name, which has no
    checksum.
    """
    name, _, version = (part.strip() for part in target.partition("=="))
    if not NAME.fullmatch(name):
        return None
    is_path = name.endswith(ARCHIVES) or Path(target).exists()
    is_listed = canonicalize_name(name) in index.names
    return index.find(name, version or None) if is_listed or not is_path else None


def _approved_wheel(build: Build, entry: IndexEntry | None, approve: Approval) -> Wheel:
    """Get the wheel, with approval. A build runs the plugin's code, so it is approved before the requirements
    are known.
    """
    subject = f"Install {entry.name} {entry.version}" if entry else "Install a plugin"
    plan = Plan(subject, [], build.label, entry.checksum if entry else None)
    if build.commands:
        commands = [*build.commands, install_command(*_NO_REGISTRY, build.built / "*.whl")]
        approve(replace(plan, commands=commands))
    wheel = build.wheel()
    if entry and (wheel.name, Version(wheel.version)) != entry.release:
        raise PluginError(
            f"The index lists {build.label} as {entry.name} {entry.version}, and it is {wheel.name} "
            f"{wheel.version}. Tell the index's owner.",
            code="invalid_index",
        )
    adding = _requirement_commands(wheel, build)
    if adding or not build.commands:
        old = installed().get(wheel.name)
        subject = f"Install {wheel.name} {wheel.version}" + (f" in place of {old.version}" if old else "")
        commands = [*adding, install_command(*_NO_REGISTRY, wheel.path)]
        approve(replace(plan, subject=subject, commands=commands))
    return wheel


def _requirement_commands(wheel: Wheel, build: Build) -> list[Command]:
    build.reserved.add(wheel.name)
    if not (missing := check_fit(wheel, build.reserved)):
        return []
    versions = {}
    for name, distribution in installed().items():
        with suppress(InvalidVersion):  # No installer can read such a pin.
            versions[name] = str(Version(distribution.version))
    pins = build.constraints("pins.txt", versions)
    return [install_command("--constraint", pins.as_uri(), *missing)]


def _put_in_place(wheel: Wheel, build: Build) -> PluginReport:
    # Check again, since the environment may have changed during approval.
    adding = _requirement_commands(wheel, build)
    with _undoing_on_failure(wheel.name, build.folder / "backup"):
        for command in adding:
            command.run(f"What {wheel.name} requires could not be added beside the installed packages")
        # Try the wheel before installing it, so that a broken release never replaces one that workers are
        # loading.
        require_working(wheel.name, wheel.unpack(build.folder / "unpacked"))
        install_command(*_NO_REGISTRY, wheel.path).run(f"{wheel.name} could not be installed")
        return require_working(wheel.name)


def installed() -> dict[str, Distribution]:
    importlib.invalidate_caches()
    found: dict[str, Distribution] = {}
    for distribution in distributions():
        if "Name" in (metadata := distribution.metadata):
            found.setdefault(canonicalize_name(metadata["Name"]), distribution)
    return found


def installed_plugins() -> dict[str, Distribution]:
    return {
        name: found for name, found in sorted(installed().items()) if name != HOST and _plugin_names(found)
    }


def _plugin_names(distribution: Distribution) -> set[str]:
    """What the registry calls the plugins of this package."""
    return {point.name for point in distribution.entry_points.select(group=ENTRY_POINT_GROUP)}


def _requirements_of(distribution: Distribution) -> Iterator[Requirement]:
    for line in distribution.requires or ():
        with suppress(InvalidRequirement):
            yield Requirement(line)


def _applies(requirement: Requirement, extra: str = "") -> bool:
    return requirement.marker is None or requirement.marker.evaluate({"extra": extra})


def _exclusively() -> FileLock:
    """A lock on the environment. Without it, two installations that overlap could undo each other's packages."""
    environment = hashlib.sha256(f"{sys.prefix}\0{Path.home()}".encode()).hexdigest()[:16]
    return FileLock(Path(tempfile.gettempdir()) / f"tembory-plugins-{environment}.lock")


def check_fit(wheel: Wheel, reserved: Collection[str]) -> list[str]:
    """Raise unless the wheel fits beside what is installed. Returns the requirements that are missing."""
    require_api(wheel.name, wheel.plugin_api)
    if not wheel.python.contains(platform.python_version(), prereleases=True):
        raise _misfit(wheel, f"needs Python {wheel.python}, and this is {platform.python_version()}")
    present = installed()
    _check_neighbours(wheel, {name: other for name, other in present.items() if name != wheel.name})
    missing = []
    for requirement in _expanded(wheel, present):
        name = canonicalize_name(requirement.name)
        if name in present and not requirement.specifier.contains(present[name].version, prereleases=True):
            found = f"{present[name].version} is installed. Change that yourself first"
            raise _misfit(wheel, f"needs {name}{requirement.specifier}, and {found}")
        if name not in present and name in reserved:
            raise _misfit(wheel, f"needs the plugin {name}. Install that first")
        if name not in present:
            missing.append(str(requirement))
    return missing


def _expanded(wheel: Wheel, present: dict[str, Distribution]) -> Iterator[Requirement]:
    """The wheel's requirements, with the extras of installed packages replaced by what those extras require.

    That way the installer is never asked for a package that is already installed.
    """
    waiting = [(requirement, "") for requirement in wheel.requirements]
    seen: set[tuple[str, str]] = set()
    while waiting:
        requirement, within = waiting.pop()
        name = canonicalize_name(requirement.name)
        if not _applies(requirement, within) or name == wheel.name:
            continue
        for extra in requirement.extras if name in present else ():
            if (name, extra) not in seen:
                seen.add((name, extra))
                waiting += [(inner, extra) for inner in _requirements_of(present[name]) if inner.marker]
        unconditional = Requirement(str(requirement))
        unconditional.marker = None
        yield unconditional


def _check_neighbours(wheel: Wheel, others: dict[str, Distribution]) -> None:
    files = {file for file in wheel.files for folder in sys.path if folder and Path(folder, file).exists()}
    modules = {file.partition("/")[0].removesuffix(".py") for file in wheel.files}
    if taken := modules & {*sys.stdlib_module_names, "tembory_nodes"}:
        raise _misfit(wheel, f"has a module named {min(taken)}, and that name is taken", "name_conflict")
    for name, other in others.items():
        if shared := _plugin_names(other) & {point.name for point in wheel.entry_points}:
            raise _misfit(wheel, f"and {name} both call their plugin '{min(shared)}'", "name_conflict")
        if files and (shared := files.intersection(map(str, other.files or ()))):
            raise _misfit(wheel, f"would overwrite {min(shared)}, a file of {name}", "name_conflict")
        for needed in _requirements_of(other) if name != HOST else ():
            is_this = canonicalize_name(needed.name) == wheel.name and _applies(needed)
            if is_this and not needed.specifier.contains(wheel.version, prereleases=True):
                raise _misfit(wheel, f"{wheel.version} would break {name}, which needs {needed}")


def _misfit(wheel: Wheel, why: str, code: str = "incompatible_plugin") -> PluginError:
    return PluginError(f"{wheel.name} {why}.", code=code, plugin=wheel.name)


@contextmanager
def _undoing_on_failure(replaced: str, backup: Path) -> Iterator[None]:
    """If the block fails, remove the packages that it added and bring back the one that it replaced.

    This moves files by itself, since what went wrong may well stop an installer from running.
    """
    before = installed()
    saved = {file: backup / str(number) for number, file in enumerate(_files(before.get(replaced)))}
    backup.mkdir()
    for file, copy in saved.items():
        shutil.copy2(file, copy)
    try:
        yield
    except BaseException:
        added = [now for name, now in installed().items() if name not in before or name == replaced]
        _remove(file for distribution in added for file in _files(distribution) if file not in saved)
        for file, copy in saved.items():
            if not file.exists() or file.read_bytes() != copy.read_bytes():
                _remove([file])  # uv links files to its cache, which overwriting would corrupt.
                file.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(copy, file)
        raise


def _files(distribution: Distribution | None) -> list[Path]:
    listed = (distribution and distribution.files) or ()
    return [path for file in listed if (path := Path(str(file.locate())).resolve()).is_file()]


def _remove(files: Iterable[Path]) -> None:
    kept = {Path(folder).resolve() for folder in (*sys.path, *sysconfig.get_paths().values())}
    for file in list(files):
        file.unlink(missing_ok=True)
        for compiled in (file.parent / "__pycache__").glob(f"{file.stem}.*.pyc"):
            compiled.unlink()
        with suppress(OSError):
            (file.parent / "__pycache__").rmdir()
        for folder in file.parents:
            if folder in kept or not folder.is_dir() or any(folder.iterdir()):
                break
            folder.rmdir()
