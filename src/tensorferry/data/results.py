"""A model's outputs on their way to a file, without being held in memory."""

from __future__ import annotations

import csv
import math
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from tensorferry.data.arrays import Spool, StoredArray
from tensorferry.errors import TensorferryError
from tensorferry.ir import Array

SUFFIXES = (".npz", ".npy", ".csv")
_COPIED_BYTES = 2**20


class Collected:
    """One output of all the samples, in a temporary file."""

    def __init__(self, name: str, is_batched: bool, is_static: bool) -> None:
        self.name, self._is_batched, self._is_static, self._spool = name, is_batched, is_static, Spool()
        self._runs: list[StoredArray] = []

    def extend(self, arrays: Iterable[Array]) -> None:
        for array in arrays:
            row = (array.astype(str) if array.dtype.hasobject else array)[np.newaxis]
            if self._runs and (self._runs[-1].shape[1:], self._runs[-1].dtype) == (array.shape, row.dtype):
                self._spool.add(row, self._runs[-1])
            else:
                self._runs.append(self._spool.add(row))

    @property
    def varies(self) -> bool:
        """A fixed shape is left only by a last batch that is not full."""
        return len(self._runs) > 1 and not (self._is_batched and self._is_static)

    def arrays(self) -> Iterator[tuple[str, StoredArray]]:
        first = self._runs[0]
        if self.varies:
            singles = (single for run in self._runs for single in _singles(run))
            yield from ((f"{self.name}/{number}", single) for number, single in enumerate(singles))
        elif first.shape[0] == len(self._runs) == 1:
            yield self.name, next(_singles(first))
        elif self._is_batched or (len(self._runs) == 1 and first.shape[1:2] == (1,)):
            rows = sum(run.shape[0] * run.shape[1] for run in self._runs)
            yield self.name, StoredArray(first.path, None, 0, (rows, *first.shape[2:]), first.dtype)
        else:
            yield self.name, first


def _singles(run: StoredArray) -> Iterator[StoredArray]:
    size = math.prod(run.shape[1:]) * run.dtype.itemsize
    return (StoredArray(run.path, None, run.offset + n * size, run.shape[1:], run.dtype) for n in range(run.shape[0]))


def write_arrays(path: Path, arrays: dict[str, StoredArray]) -> None:
    kind = path.suffix.lower()
    if kind == ".npz":
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in arrays.items():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    _write_array(member, array)
    elif kind == ".npy" and len(arrays) == 1:
        with path.open("wb") as file:
            _write_array(file, *arrays.values())
    elif kind == ".csv" and len({array.shape[:1] for array in arrays.values()}) == 1:
        _write_table(path, arrays)
    else:
        raise TensorferryError(f"the outputs differ in shape, so a {kind} file cannot hold them", hint="use .npz")


def _blocks(arrays: Sequence[StoredArray]) -> Iterator[list[Array]]:
    row = sum(math.prod(array.shape[1:]) * array.dtype.itemsize for array in arrays)
    step = max(_COPIED_BYTES // max(row, 1), 1)
    for start in range(0, (arrays[0].shape or (1,))[0], step):
        yield [array[start : start + step] for array in arrays]


def _write_array(file: IO[bytes], array: StoredArray) -> None:
    header = {"descr": np.lib.format.dtype_to_descr(array.dtype), "fortran_order": False, "shape": array.shape}
    np.lib.format.write_array_header_1_0(file, header)
    for (block,) in _blocks([array]):
        file.write(block.tobytes())


def _write_table(path: Path, arrays: dict[str, StoredArray]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        # A spreadsheet would take a name from the model for a formula if it began like one.
        names = [(name.lstrip("=+-@\t\r "), math.prod(array.shape[1:])) for name, array in arrays.items()]
        table.writerow(f"{name}[{place}]" for name, width in names for place in range(width))
        for blocks in _blocks(list(arrays.values())):
            table.writerows(
                np.hstack([np.atleast_1d(b).reshape(len(np.atleast_1d(b)), -1).astype(str) for b in blocks])
            )
