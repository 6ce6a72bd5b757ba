"""Fuzzes a reader with atheris, starting from a sound model.

    python tests/fuzz.py MODEL [FILE] -max_total_time=300

FILE is the part of the model to mutate: a path from the model's folder, or a member if the model is a .keras archive.
The run stops at anything but a clear refusal, at 10 seconds for one file, or at 3 GB.
"""

import contextlib
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tensorferry.formats"], enable_loader_override=False):
    import tensorferry
    from tensorferry.formats.registry import source_format
    from tensorferry.rewrite.simplify import simplify

    model, *part = (Path(argument) for argument in sys.argv[1:] if not argument.startswith("-"))
    tensorferry.load(model)  # Imports the reader while imports are being instrumented.


def fuzz(scratch):
    copy, name = shutil.copytree(model.parent, scratch / "model") / model.name, str(part[0]) if part else model.name
    members = {}
    if model.suffix == ".keras" and part:
        with zipfile.ZipFile(model) as archive:
            members = {member: archive.read(member) for member in archive.namelist()}
    (scratch / "seeds").mkdir()
    (scratch / "seeds/sound").write_bytes(members.get(name) or (model.parent / name).read_bytes())
    kind = source_format(model).name

    def attempt(data):
        if members:
            with zipfile.ZipFile(copy, "w") as archive:
                for member, content in {**members, name: data}.items():
                    archive.writestr(member, content)
        else:
            (copy.parent / name).unlink()  # The last attempt may still have it mapped.
            (copy.parent / name).write_bytes(data)
        with contextlib.suppress(tensorferry.TensorferryError):
            simplify(tensorferry.load(copy, source_format=kind))

    flags = [argument for argument in sys.argv[1:] if argument.startswith("-")]
    atheris.Setup([sys.argv[0], "-timeout=10", "-rss_limit_mb=3000", *flags, str(scratch / "seeds")], attempt)
    atheris.Fuzz()


with tempfile.TemporaryDirectory() as folder:
    fuzz(Path(folder))
