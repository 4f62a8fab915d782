"""Installing and uninstalling: all of it or nothing, and no other package changes."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from tembory_nodes.contract.errors import NotFound, PluginError
from tembory_nodes.marketplace import environment
from tembory_nodes.marketplace.index import NAME, Index, IndexEntry, address_of
from tembory_nodes.marketplace.processes import Command, install_command, uninstall_command
from tembory_nodes.marketplace.sources import ARCHIVES, BuildFolder, Source, Wheel, is_git_url
from tembory_nodes.marketplace.trial import PluginReport, require_working

_NO_REGISTRY = ("--no-deps", "--no-index", "--force-reinstall")


@dataclass(frozen=True)
class Plan:
    subject: str
    commands: list[Command]
    source: str | None = None
    checksum: str | None = None
    """It has been verified."""


@dataclass(frozen=True)
class Installed:
    name: str
    version: str
    report: PluginReport | None
    """None if it was there already."""


Approval = Callable[[Plan], None]
"""Shows a plan, and raises unless it may be carried out."""


def install(target: str, index: Index, approve: Approval) -> Installed:
    """`target` is NAME or NAME==VERSION in the index, a path, the URL of an archive, or a git URL."""
    entry = _entry(target, index)
    if entry and (present := environment.installed_plugins().get(entry.name)):
        have, listed = Version(present.version), Version(entry.version)
        if have == listed or (have > listed and "==" not in target):
            return Installed(entry.name, present.version, None)
    with tempfile.TemporaryDirectory(prefix="tembory-") as folder:
        build = BuildFolder(Path(folder), index.names, entry.name if entry else None)
        if entry:
            source = build.fetch(index.source_of(entry), entry.checksum)
        else:
            source = build.clone(target) if is_git_url(target) else build.fetch(address_of(target))
        wheel = _approved_wheel(source, entry, build, approve)
        with environment.exclusively():
            return Installed(wheel.name, wheel.version, _put_in_place(wheel, build))


def uninstall(name: str, approve: Approval) -> str:
    """Takes the package's name or its plugin's, and returns the former. It loads no plugin."""
    plugins = environment.installed_plugins()
    by_plugin = (package for package, found in plugins.items() if name in environment.plugin_names(found))
    package = canonicalize_name(name) if canonicalize_name(name) in plugins else next(by_plugin, None)
    if package is None:
        known = f"The plugins are: {', '.join(plugins)}." if plugins else "There are none."
        raise NotFound(f"No plugin named '{name}' is installed. {known}", code="unknown_plugin", plugin=name)
    for other, found in environment.installed().items():
        needs = filter(environment.applies, environment.requirements_of(found))
        if other != package and package in {canonicalize_name(needed.name) for needed in needs}:
            raise PluginError(f"{other} needs {package}. Uninstall that first.", code="plugin_in_use")
    command = uninstall_command(package)
    approve(Plan(f"Uninstall {package} {plugins[package].version}", [command]))
    with environment.exclusively():
        command.run(f"{package} could not be uninstalled")
    if package in environment.installed_plugins():
        where = plugins[package].locate_file("")
        raise PluginError(f"{package} is in {where}, outside this environment. Remove it there.")
    return package


def _entry(target: str, index: Index) -> IndexEntry | None:
    """A listed name is never taken for a folder, which would skip its checksum."""
    name, _, version = (part.strip() for part in target.partition("=="))
    if not NAME.fullmatch(name):
        return None
    is_path = name.endswith(ARCHIVES) or Path(target).exists()
    return (
        None if is_path and canonicalize_name(name) not in index.names else index.find(name, version or None)
    )


def _approved_wheel(source: Source, entry: IndexEntry | None, build: BuildFolder, approve: Approval) -> Wheel:
    """A build runs the plugin's code, so it needs approval before anyone can know what the plugin requires."""
    subject = f"Install {entry.name} {entry.version}" if entry else "Install a plugin"
    plan = Plan(subject, [], source.label, entry.checksum if entry else None)
    if source.commands:
        commands = [*source.commands, install_command(*_NO_REGISTRY, source.path / "*.whl")]
        approve(replace(plan, commands=commands))
    wheel = source.wheel()
    if entry and (wheel.name, Version(wheel.version)) != entry.release:
        raise PluginError(
            f"The index lists {source.label} as {entry.name} {entry.version}, and it is {wheel.name} "
            f"{wheel.version}. Tell the index's owner.",
            code="invalid_index",
        )
    adding = _adding(wheel, build)
    if adding or not source.commands:
        old = environment.installed().get(wheel.name)
        subject = f"Install {wheel.name} {wheel.version}" + (f" in place of {old.version}" if old else "")
        commands = [*adding, install_command(*_NO_REGISTRY, wheel.path)]
        approve(replace(plan, subject=subject, commands=commands))
    return wheel


def _adding(wheel: Wheel, build: BuildFolder) -> list[Command]:
    build = replace(build, indexed=[*build.indexed, wheel.name])
    if not (missing := environment.check_fit(wheel, build.reserved)):
        return []
    pins = build.constraints("pins.txt", environment.pinned_versions())
    return [install_command("--constraint", pins.as_uri(), *missing)]


def _put_in_place(wheel: Wheel, build: BuildFolder) -> PluginReport:
    adding = _adding(wheel, build)  # Again, as the environment may have changed while we asked.
    with environment.undoing_on_failure(wheel.name, build.folder / "backup"):
        for command in adding:
            command.run(f"What {wheel.name} requires could not be added beside the installed packages")
        # Tried from outside first, so that a broken release never replaces one that workers are loading.
        require_working(wheel.name, wheel.unpack(build.folder / "unpacked"))
        install_command(*_NO_REGISTRY, wheel.path).run(f"{wheel.name} could not be installed")
        return require_working(wheel.name)
