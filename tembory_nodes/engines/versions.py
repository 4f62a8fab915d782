"""An adapter refuses a version of its framework that it was not made for, where the guard might miss calls."""

from importlib.metadata import PackageNotFoundError, requires, version

from packaging.requirements import Requirement

from tembory_nodes.contract.errors import TemboryError


def require_library(package: str) -> None:
    """Raise unless the package is installed, in the range that our extras declare for it."""
    try:
        installed = version(package)
    except PackageNotFoundError:
        raise TemboryError(
            f"This adapter needs the {package} package. Run: pip install {package}",
            code="missing_library",
            package=package,
        ) from None
    for wanted in map(Requirement, requires("tembory-nodes") or ()):
        if wanted.name == package and not wanted.specifier.contains(installed, prereleases=True):
            supported = ",".join(sorted(map(str, wanted.specifier), reverse=True))
            raise TemboryError(
                f"This adapter works with {package}{supported}, and {installed} is installed. "
                f"Upgrade tembory-nodes, or run: pip install '{package}{supported}'",
                code="unsupported_library",
                package=package,
                installed=installed,
                supported=supported,
            )
