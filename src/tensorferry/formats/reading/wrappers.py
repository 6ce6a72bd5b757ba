"""Models as people have them: inside a zip or a MediaPipe bundle, or as an array in C source.

The wrapper is unpacked into a scratch folder, so that readers and runtimes see ordinary files. A path that goes on
after the wrapper's name, as in `hands.task/hand_detector.tflite`, chooses one of several models.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath, PureWindowsPath

from tensorferry import supervision
from tensorferry.errors import InvalidModelError, TensorferryError
from tensorferry.formats.base import Format, Probe
from tensorferry.formats.io import c_arrays
from tensorferry.formats.io.archives import most_unpacked_bytes, open_zip
from tensorferry.formats.reading.translation import parse_source
from tensorferry.formats.registry import recognised_format, source_format
from tensorferry.ir import limits
from tensorferry.options import FormatOptions

_BUNDLE_SUFFIXES = (".zip", ".task")
"""Of the archives within an archive that are opened too."""
_UNPACK = "if you trust it, unpack it and give the model inside"


class Found:
    """A model on disk. One that was unpacked is there for as long as this object lives."""

    def __init__(self, given: Path, form: str | None) -> None:
        self.path, self.name = given, str(given)
        """What to read, and what to call it."""
        self.wrapper: Path | None = None
        self._scratch: Path | None = None
        outer = next((path for path in (given, *given.parents) if os.path.isfile(path)), None)  # noqa: PTH113
        try:
            with self.named_in_errors():
                if outer and _is_wrapper(outer):
                    self._unwrap(outer, given.relative_to(outer), form)
                self.form: Format = source_format(self.path, form)
        except OSError as error:
            raise InvalidModelError(f"cannot read {given}: {error.strerror or error}") from None

    def _unwrap(self, wrapper: Path, inner: Path, form: str | None) -> None:
        scratch = Path(tempfile.mkdtemp(prefix="tensorferry-"))
        supervision.tell("scratch", str(scratch))
        weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
        self.wrapper, self._scratch = wrapper, scratch / "unpacked"
        _Unpacker(wrapper).unpack(wrapper, self._scratch, 0)
        chosen = self._scratch / inner
        if ".." not in inner.parts and chosen.is_file():
            self.path = chosen
        else:
            models = _models_in(self._scratch, form)
            if not models and form and not inner.parts:
                return  # That format's reader will say what is wrong with it.
            self.path = _chosen_among(models, chosen, self._scratch)
        self.name = str(wrapper / self.path.relative_to(self._scratch))

    @contextlib.contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """An error speaks of the wrapper, and not of the scratch folder."""
        try:
            yield
        except TensorferryError as error:
            if self._scratch:
                scratch, wrapper = str(self._scratch), str(self.wrapper)
                error.message, *error.problems = (s.replace(scratch, wrapper) for s in (error.message, *error.problems))
                error.hint = error.hint and error.hint.replace(scratch, wrapper)
            raise

    @property
    def protected(self) -> list[Path]:
        """What no result may overwrite."""
        return [self.wrapper or self.path]


@contextlib.contextmanager
def opened(path: Path, form: str | None) -> Iterator[Found]:
    found = Found(path, form)
    with found.named_in_errors():
        yield found


def _is_wrapper(path: Path) -> bool:
    """Some formats are zips themselves, and a TFLite file may end in one."""
    probe = Probe(path)
    if recognised_format(probe):
        return False
    is_torch_checkpoint = any(name.endswith("/data.pkl") and name.count("/") == 1 for name in probe.members)
    return (bool(probe.members) and not is_torch_checkpoint) or c_arrays.may_hold_models(probe.path, probe.head)


class _Unpacker:
    """The limits hold for an archive together with those inside it."""

    def __init__(self, outermost: Path) -> None:
        self._bytes, self._files = most_unpacked_bytes(outermost.stat().st_size), limits.MOST_ARCHIVED_FILES

    def unpack(self, wrapper: Path, folder: Path, depth: int) -> None:
        folder.mkdir()
        if not Probe(wrapper).members:
            for name, model in c_arrays.read_models(wrapper, is_optional=depth > 0).items():
                (folder / name).write_bytes(model)
            return
        if depth >= limits.DEEPEST_ARCHIVES:
            raise InvalidModelError(f"its archives are nested more than {limits.DEEPEST_ARCHIVES} deep", hint=_UNPACK)
        for path in self._extract(wrapper, folder):
            if path.suffix.lower() in (*_BUNDLE_SUFFIXES, *c_arrays.SUFFIXES) and _is_wrapper(path):
                packed = path.rename(folder.with_name(f"{os.urandom(8).hex()}{path.suffix}"))
                self.unpack(packed, path, depth + 1)
                packed.unlink()

    def _extract(self, wrapper: Path, folder: Path) -> list[Path]:
        """Links become plain files, so nothing that is written here can lead elsewhere."""
        with open_zip(wrapper, _UNPACK) as archive:
            members = archive.infolist()
            self._bytes -= sum(info.file_size for info in members)
            self._files -= len(members)
            if self._bytes < 0:
                raise InvalidModelError("the archive unpacks to far more than a model of its size can", hint=_UNPACK)
            if self._files < 0:
                raise InvalidModelError(f"the archive has more than {limits.MOST_ARCHIVED_FILES:,} files", hint=_UNPACK)
            wanted = {folder / name: info for info in members if (name := _safe_name(info))}
            for path, info in wanted.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                with archive.open(info) as packed, path.open("wb") as file:
                    shutil.copyfileobj(packed, file)
        return list(wanted)


def _safe_name(info: zipfile.ZipInfo) -> PurePosixPath | None:
    """None for a folder, and for what file managers leave behind."""
    name = PurePosixPath(info.filename.replace("\\", "/"))
    if name.is_absolute() or ".." in name.parts or any(PureWindowsPath(part).drive for part in name.parts):
        raise InvalidModelError(f"the archive has {info.filename!r}, which leads out of it", hint=_UNPACK)
    if len(name.parts) > limits.DEEPEST_NESTING:
        raise InvalidModelError(f"the archive's folders are nested more than {limits.DEEPEST_NESTING} deep")
    if info.flag_bits & 1:
        raise InvalidModelError("the archive is encrypted", hint="unpack it and give the model inside")
    is_litter = any(part.startswith(".") or part == "__MACOSX" for part in name.parts)
    return None if is_litter or not name.parts or info.filename.endswith(("/", "\\")) else name


def _models_in(folder: Path, form: str | None) -> list[Path]:
    """Each model once, though several of its files, and its folder, may be recognised."""
    # A description is smaller than the weights that it names, and a file says more than its folder.
    paths = sorted([folder, *folder.rglob("*")], key=lambda path: (path.is_dir(), path.stat().st_size, path))
    known = {path: own for path in paths if (own := recognised_format(Probe(path))) and form in (None, own.name)}
    if len(known) < 2:
        return list(known)
    models: list[Path] = []
    parts: set[Path] = set()
    for path, own in known.items():
        if path in parts or any(other.parent == path and known[other] is own for other in models):
            continue
        try:
            parts.update(parse_source(own, path, FormatOptions()).files)
        except InvalidModelError:
            continue  # Such as weights alone.
        except TensorferryError:
            pass
        models.append(path)
    return sorted(models) or list(known)[:1]


def _chosen_among(models: list[Path], chosen: Path, folder: Path) -> Path:
    """The one that lies at or under `chosen`."""
    fitting = [path for path in models if path.is_relative_to(chosen)]
    if len(fitting) == 1:
        return fitting[0]
    if not models:
        names = sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
        raise InvalidModelError(f"{folder} is an archive that holds no model in a known format", problems=names[:8])
    listed = fitting or models
    what = f"{chosen} holds {len(fitting)} models:" if fitting else f"{chosen} does not exist; {folder} holds:"
    hint = f"choose one by giving its whole path as the model, as in {listed[0]}"
    raise TensorferryError(what, problems=map(str, listed), hint=hint)
