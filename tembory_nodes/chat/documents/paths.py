"""The files that an item may name."""

import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import field_validator
from pydantic_settings import NoDecode

from tembory_nodes.contract.errors import AccessDenied
from tembory_nodes.contract.settings import Configured


class DocumentSettings(Configured):
    document_folders: Annotated[list[Path] | None, NoDecode] = None
    """The folders whose files an item may name. By default, the working folder."""

    @field_validator("document_folders", mode="before")
    @classmethod
    def _split(cls, folders: Any) -> Any:
        return [part for part in folders.split(os.pathsep) if part] if isinstance(folders, str) else folders


def allowed_path(given: str) -> Path:
    """The real path, if it lies in an allowed folder, and is neither hidden nor the settings file."""
    folders = DocumentSettings.load().document_folders
    if folders is None:
        # The file system's root, as in a container, would allow every file.
        folders = [Path.cwd()] if Path.cwd().name else []
    roots = [folder.expanduser().resolve() for folder in folders]
    settings_file = Path(os.environ.get("TEMBORY_CONFIG") or "tembory.toml").resolve()
    try:
        candidates = [Path(os.path.realpath(base / given)) for base in (*roots, Path.cwd())]
    except ValueError:
        candidates = []
    allowed = [
        path
        for path in candidates
        for root in roots
        if path.is_relative_to(root) and path != settings_file
        if not any(part.startswith(".") for part in path.relative_to(root).parts)
    ]
    if not allowed:
        raise AccessDenied(
            f"{given[:300]!r} is hidden, or outside the folders that an item may name. "
            "Move the file, or add its folder to document_folders (TEMBORY_DOCUMENT_FOLDERS).",
            code="document_not_allowed",
        )
    return next(filter(os.path.isfile, allowed), allowed[0])
