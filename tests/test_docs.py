"""The manual is true: its examples run, its links lead somewhere, and it names every setting."""

import ast
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from tembory_nodes import ToolPolicy
from tembory_nodes.contract.settings import OTHER_SETTINGS, Settings
from tests.public_api import setting_names

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]
EXAMPLE = re.compile(r"^(<!-- not run -->\n)?```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def script_of(page):
    return "\n".join(code for skipped, code in EXAMPLE.findall(text_of(page)) if not skipped)


def prose_of(page):
    return re.sub(r"^```.*?^```", "", text_of(page), flags=re.MULTILINE | re.DOTALL)


@each([page for page in PAGES if script_of(page)])
def test_a_pages_examples_run_as_one_script(page, project, tmp_path):
    (tmp_path / "page.py").write_text(script_of(page), encoding="utf-8")
    done = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True, timeout=180
    )
    assert done.returncode == 0, done.stderr


@each([page for page in PAGES if "<!-- not run -->" in text_of(page)])
def test_an_example_that_cannot_run_here_still_parses_and_imports_what_exists(page):
    for _, code in EXAMPLE.findall(text_of(page)):
        compile(code, str(page), "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        for module, names in re.findall(r"^from (tembory_nodes\S*) import (.*)", code, re.MULTILINE):
            assert all(hasattr(import_module(module), name) for name in names.split(", "))


def test_every_link_leads_to_a_file_and_heading():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readme_links_every_page():
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in text_of("README.md")
    ] == []


def test_every_setting_is_documented_and_allowed_in_the_file():
    assert {*Settings.model_fields, *OTHER_SETTINGS} == {*setting_names(), "plugins"}
    assert [name for name in setting_names() if f"`{name}`" not in text_of("docs/settings.md")] == []
    assert [name for name in ToolPolicy.model_fields if f"`{name}`" not in text_of("docs/guard.md")] == []


def test_every_guarantee_names_a_test_that_exists():
    cited = re.findall(r"\[(test_\w+)\]\(\.\./(tests/\S+?\.py)\)", text_of("docs/guarantees.md"))
    assert len(cited) > 10
    assert [name for name, path in cited if f"def {name}(" not in text_of(path)] == []
