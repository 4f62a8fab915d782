"""Virtual environments that tests may change, and small wheels to put in them."""

import os
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

ROOT = Path(__file__).parents[2]
UV = find_uv_bin()

NODE = '''
from tembory_nodes import Node, hookimpl

class Hello(Node):
    """Greets."""

    name = "hello"
    parameters = {"type": "object", "properties": {}, "examples": [{}]}

    def run(self, step):
        return {**step.json, "hello": True}

@hookimpl
def register_nodes():
    return [Hello]
'''


def run(*command, check=True, **options):
    options.setdefault("input", "")
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=280, **options)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


@dataclass(frozen=True)
class Scratch:
    prefix: Path

    @classmethod
    def made_by_uv(cls, prefix, requirement):
        run(UV, "venv", "--python", sys.executable, prefix)
        run(UV, "pip", "install", "--python", prefix, requirement)
        return cls(prefix)

    @property
    def site(self):
        return next(self.prefix.glob("lib/python*/site-packages"))

    def run(self, program, *arguments, variables=None, **options):
        """Runs one of its programs outside the checkout, with uv on the PATH."""
        path = os.pathsep.join([str(Path(UV).parent), os.environ["PATH"]])
        environment = os.environ | {"PATH": path} | (variables or {})
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # uv compiles nothing, so each start would.
        options.setdefault("cwd", self.prefix.parent)
        return run(self.prefix / "bin" / program, *arguments, env=environment, **options)

    def tembory(self, *arguments, **options):
        done = self.run("tembory", *arguments, **options)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def files(self):
        """Everything in it but compiled code, which any run may add."""
        found = (path for path in self.site.rglob("*") if "__pycache__" not in path.parts)
        return {path: path.is_file() and path.stat().st_size for path in found}


def build_wheel(folder):
    run(UV, "build", "--wheel", "--python", sys.executable, "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def commit_all(folder):
    run("git", "init", "--quiet", folder)
    run("git", "add", "--all", cwd=folder)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    run("git", *author, "commit", "--quiet", "--message", "Test", cwd=folder)
    return f"git+{folder.as_uri()}"


def wheel(folder, code=NODE, name="hello", version="1.0", *, metadata=(), module=None, is_plugin=True):
    stem = f"{name.replace('-', '_')}-{version}"
    module, info = module or name.replace("-", "_"), f"{stem}.dist-info"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *metadata]
    files = {
        f"{module}/__init__.py": code,
        f"{info}/METADATA": "\n".join(fields) + "\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[tembory_nodes]\n{name} = {module}\n" if is_plugin else "",
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / f"{stem}-py3-none-any.whl", "w") as archive:
        for file, content in files.items():
            archive.writestr(file, content)
    return path
