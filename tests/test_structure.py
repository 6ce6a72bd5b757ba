"""How the source is laid out."""

import graphlib
import re
from pathlib import Path

import grimp

import tensorferry
from tensorferry.ir.semantics.registry import is_known

SOURCE = Path(tensorferry.__file__).parent


def test_no_files_import_each_other():
    """Imports inside functions and for type checkers count too."""
    imports = grimp.build_graph("tensorferry", cache_dir=None)
    needs = {name: imports.find_modules_directly_imported_by(name) for name in imports.modules}
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) == len(needs)


def test_no_folder_is_a_heap():
    folders = [path for path in SOURCE.rglob("*") if path.is_dir() and path.name != "__pycache__"]
    assert [folder for folder in [SOURCE, *folders] if sum(path.is_file() for path in folder.iterdir()) >= 20] == []


def test_every_operator_that_is_built_exists():
    """`b.Relu(x)` goes through `__getattr__`, where a type checker cannot see a typo."""
    import tensorferry.formats.ffmpeg.convolution  # noqa: F401

    built = {name for path in SOURCE.rglob("*.py") for name in re.findall(r"\bb\.([A-Z]\w*)\(", path.read_text())}
    assert len(built) > 100
    assert [name for name in built if not is_known(name)] == []
