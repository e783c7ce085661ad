"""Runs the examples in the manual.

A block whose first line is a comment with a file's name becomes that file. A page's other Python blocks run in
order as one program, and then its shell commands, with the `run:` steps of its workflows.
"""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import metalloid as mt

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"(?://|#) ([\w-]+\.\w+)\n")
IMPORT = re.compile(r"^(?:import|from) (torch|jax|cupy|mlx)\b", re.MULTILINE)
STATUS = re.compile(r"# .*exits with (\d+)")
TOOLS = Path(sys.executable).parent


class Page:
    def __init__(self, path):
        self.name, self.text = path.name, path.read_text(encoding="utf-8")
        self.files, self.python, self.sources, self.commands, self.others = {}, [], [], [], []
        for block in BLOCK.finditer(self.text):
            language, code = block.groups()
            if language in ("metal", "python") and (name := FILE_NAME.match(code)):
                assert name[1] not in self.files, f"{self.name} shows two files called {name[1]}"
                self.files[name[1]] = code
            elif language == "python":
                self.python.append(block)
            elif language == "metal":
                self.sources += [code] if "kernel void" in code else []  # else a line or two of one
            elif language == "sh":
                self.commands += filter(None, code.replace("\\\n", "").splitlines())
            elif language == "yaml":
                self.commands += re.findall(r"- run: (.*)", code)
            elif language != "text":
                self.others.append(language)

    @property
    def libraries(self):
        return sorted({library for block in self.python for library in IMPORT.findall(block[2])})

    def prepare(self, folder):
        (folder / "examples").symlink_to(ROOT / "examples")
        for name, code in self.files.items():
            (folder / name).write_text(code, encoding="utf-8")

    def run_python(self, folder, library=None):
        """Leaves out the blocks that import any other optional library."""
        script = ""
        for block in self.python:
            if set(IMPORT.findall(block[2])) <= {library}:
                # Blank lines give a traceback the page's own line numbers.
                script += "\n" * (self.text.count("\n", 0, block.start(2)) - script.count("\n")) + block[2]
        if script:
            (folder / "page.py").write_text(script, encoding="utf-8")
            shell("python page.py", folder)


PAGES = [Page(path) for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))]


def shell(command, folder):
    environment = {**os.environ, "PATH": os.pathsep.join([str(TOOLS), *os.get_exec_path()])}
    result = subprocess.run(
        ["sh", "-c", command], cwd=folder, env=environment, capture_output=True, text=True, timeout=300
    )
    expected = int(status[1]) if (status := STATUS.search(command)) else 0
    assert result.returncode == expected, f"{command}\n{result.stdout}\n{result.stderr}"
    assert "Traceback" not in result.stderr, result.stderr


def runs_here(command):
    """Installing is tested by .ci/run, and benchmarks take minutes."""
    if command.startswith("pip ") or "benchmarks/" in command:
        return False
    if command.startswith("mpiexec"):
        return bool(find_spec("mpi4py"))
    device = re.search(r"(?:--device |METALLOID_DEVICE=)(\w+)", command)
    return not device or device[1] in mt.devices()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.slow
def test_examples_run(page, tmp_path):
    assert not page.others, "nothing runs blocks of that language: mark output as text"
    assert page.text.count("```") == 2 * len(BLOCK.findall(page.text)), "a block is indented or not closed"
    for name in page.files:
        assert not name.endswith(".py") or name in " ".join(page.commands), f"no command runs {name}"

    page.prepare(tmp_path)
    for source in page.sources:
        mt.device("cpu").compile(source)
    page.run_python(tmp_path)
    for command in filter(runs_here, page.commands):
        scripts = (code for name, code in page.files.items() if name in command)
        if all(find_spec(library) for code in scripts for library in IMPORT.findall(code)):
            shell(command, tmp_path)


@pytest.mark.parametrize(
    ("page", "library"),
    [
        pytest.param(page, library, id=f"{page.name}-{library}")
        for page in PAGES
        for library in page.libraries
    ],
)
@pytest.mark.slow
def test_examples_with_other_libraries_run(page, library, tmp_path):
    if not find_spec(library) or (library == "cupy" and "cuda" not in mt.devices()):
        pytest.skip(f"needs {library}")
    page.prepare(tmp_path)
    page.run_python(tmp_path, library)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    folder = ROOT if page.name == "README.md" else ROOT / "docs"
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", BLOCK.sub("", page.text))
    assert [target for target in targets if not (folder / target).exists()] == []
