"""The commands and the code that the manual shows do run."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page):
    """Each `sh` block in order, then all the Python as one program."""
    found = re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    programs = [code for kind, code in found if kind == "python"]
    commands = [["bash", "-euc", code] for kind, code in found if kind == "sh"]
    return commands + [[sys.executable, "-c", "\n".join(programs)]] * bool(programs)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    if any("import torch" in command[-1] for command in blocks(page)) and not importlib.util.find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for command in blocks(page):
        finished = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
        assert finished.returncode == 0, f"{command[-1]}\n{finished.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", re.sub(r"(?s)(`+).*?\1", "", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_operator_tables_are_current():
    script = "import generate_operators as tables; assert tables.PAGE.read_text() == tables.page()"
    finished = subprocess.run([sys.executable, "-c", script], cwd=ROOT / "docs", check=False)
    assert finished.returncode == 0, "run python docs/generate_operators.py"
