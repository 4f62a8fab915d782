"""Reads executions or workflows from files as people save them, and from a running n8n's public API."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import httpx

from tembory_nodes.contract.errors import AccessDenied, InvalidInput, LimitExceeded, NotFound, TemboryError
from tembory_nodes.contract.files import is_code_page, open_export
from tembory_nodes.contract.settings import Settings
from tembory_nodes.n8n.sources.cursor import Cursor
from tembory_nodes.n8n.sources.documents import ExportedExecution, Found, Scanner

# n8n builds a page in memory, with all its executions' data.
_PAGE_SIZE = "25"
_ANSWER_SECONDS = 120
_KEY_HELP = "Create a key in n8n under Settings, n8n API, and put it in N8N_API_KEY."
_PAGE_START = re.compile(r'\s*\{\s*"(?:data|nextCursor)"')
_INSIDE_N8N = re.compile(r"/(?:api/v1|workflows?|home|projects)(?:/.*)?$")


class File:
    def __init__(self, path: Path, scanner: type[Scanner] = Scanner) -> None:
        self.path, self.name, self._scanner = path, str(path), scanner

    def read(self, settings: Settings) -> Iterator[Found]:
        """Yields at least one entry, so that no file is passed over in silence."""
        try:
            # A file that is cut off inside a character still has whole executions.
            with open_export(self.path, settings.max_recording_bytes, errors="replace") as text:
                found = None
                for found in self._scanner(Cursor(text.read), settings).scan():
                    if isinstance(found, ExportedExecution) and is_code_page(text):
                        found = replace(found, guessed_encoding=True)
                    yield found
                if found is None:
                    text.seek(0)
                    yield InvalidInput(
                        _what_else(text.read(4096), self._scanner.subject, self._scanner.advice)
                    )
        except InvalidInput as error:
            yield error


def _what_else(start: str, subject: str, advice: str) -> str:
    if re.match(r"[^\n{]{0,40}session_id[^\n]{0,20}message", start, re.IGNORECASE):
        return f"This is n8n's chat table, which holds no {subject}s. Use `tembory conversations import`."
    if not start.strip():
        return f"The file is empty. {advice}"
    if start.lstrip().lower().startswith(("<!doctype html", "<html")):
        return f"This is a web page, not an n8n {subject}. {advice}"
    if re.match(r'\s*\{\s*"(?:status":\s*"error",\s*")?message":', start):
        return f"This is an error message, not an n8n {subject}. Check the API key. {advice}"
    return f"This is not an n8n {subject}. {advice}"


def find_files(paths: Sequence[Path], scanner: type[Scanner] = Scanner) -> list[File]:
    """Each file once. Folders are searched to any depth, leaving out hidden ones. Raises NotFound."""
    files: dict[str, File] = {}
    for path in paths:
        if not path.exists():
            raise NotFound(f"There is no file or folder named {path}.")
        for file in _walk(path) if path.is_dir() else [path]:
            files.setdefault(os.path.realpath(file), File(file, scanner))
    return list(files.values())


def _walk(root: Path) -> Iterator[Path]:
    unreadable: list[OSError] = []
    for folder, folders, names in os.walk(root, onerror=unreadable.append):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        # Opening a pipe would wait for ever. A link to nothing is kept, so that it is reported.
        paths = (Path(folder, name) for name in sorted(names))
        yield from (path for path in paths if not os.access(path, os.F_OK) or path.is_file())
    yield from (Path(error.filename) for error in unreadable)


class N8n:
    def __init__(
        self, address: str, api_key: str, workflow: str | None, scanner: type[Scanner] = Scanner
    ) -> None:
        """An address copied from the editor or from the API's documentation will do too."""
        try:
            url = httpx.URL(address.strip())
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise InvalidInput("The address of n8n must be a URL such as https://n8n.example.com.")
        if not (api_key and api_key.isascii() and api_key.isprintable()):
            raise InvalidInput(f"Reading from n8n needs an API key. {_KEY_HELP}")
        root = _INSIDE_N8N.sub("", url.path).rstrip("/")
        self._scanner, self._listed = scanner, f"{scanner.subject}s"
        self._url = url.copy_with(path=f"{root}/api/v1/{self._listed}", query=None, fragment=None)
        self._api_key, self.workflow = api_key, workflow
        self.name = str(self._url.copy_with(userinfo=b""))

    def read(self, settings: Settings) -> Iterator[Found]:
        """Raises a TemboryError if any page fails, as a history with holes would hide repeats."""
        timeout = httpx.Timeout(_ANSWER_SECONDS, connect=settings.connect_timeout_seconds)
        pages: list[str | None] = [None]
        found = None
        with httpx.Client(headers={"X-N8N-API-KEY": self._api_key}, timeout=timeout) as client:
            while True:
                with TemporaryFile("w+", encoding="utf-8", newline="") as page:
                    self._download(client, pages[-1], page, settings)
                    scanner = self._scanner(Cursor(page.read), settings)
                    for found in scanner.scan():
                        yield found
                if scanner.broken:
                    raise self._failed("sent a page that is cut off or can't be read")
                if not scanner.next_page:
                    break
                if scanner.next_page in pages:
                    raise self._failed("sends the same page again")
                pages.append(scanner.next_page)
        if found is None:
            yield InvalidInput(
                f"n8n has no saved {self._listed}" + (" of that workflow." if self.workflow else ".")
            )

    def _download(self, client: httpx.Client, cursor: str | None, page: IO[str], settings: Settings) -> None:
        query = {**self._scanner.query, "limit": _PAGE_SIZE, "workflowId": self.workflow, "cursor": cursor}
        given = {name: value for name, value in query.items() if value}
        try:
            with client.stream("GET", self._url, params=given) as response:
                self._check(response)
                size = 0
                for text in response.iter_text():
                    if (size := size + page.write(text)) > settings.max_recording_bytes:
                        fewer = ", or choose a workflow with --workflow" * (self._scanner is Scanner)
                        raise LimitExceeded(
                            f"A page of {self._listed} is larger than {settings.max_recording_bytes:,} bytes "
                            f"(max_recording_bytes). Raise the limit{fewer}.",
                            limit="max_recording_bytes",
                        )
        except httpx.HTTPError as error:
            raise self._failed(f"did not answer ({type(error).__name__})") from None
        page.seek(0)
        if not _PAGE_START.match(page.read(256)):
            raise self._failed(f"did not answer with a list of {self._listed}")
        page.seek(0)

    def _check(self, response: httpx.Response) -> None:
        if response.status_code in (401, 403):
            raise AccessDenied(f"n8n refused the API key (HTTP {response.status_code}). {_KEY_HELP}")
        if response.is_redirect:
            raise self._failed("redirects, and the key is not sent on to another address")
        if not response.is_success:
            raise self._failed(f"answered HTTP {response.status_code}")

    def _failed(self, how: str) -> TemboryError:
        return TemboryError(
            f"{self.name} {how}. Check the address, and that n8n's public API is on.", code="n8n_unavailable"
        )
