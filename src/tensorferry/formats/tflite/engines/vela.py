"""A TFLite file through Vela, Arm's compiler for the Ethos-U. It estimates, but computes no outputs."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass
from pathlib import Path

from tensorferry.errors import UnsupportedError
from tensorferry.execute.runtime import Figures
from tensorferry.formats.tflite.engines.process import EngineProcess
from tensorferry.formats.tflite.runtimes.ethos_u import ACCELERATOR
from tensorferry.formats.tflite.schema import CUSTOM, fb, operator_name

PACKAGE = "ethos-u-vela"
_KIB = 1024


@dataclass(frozen=True)
class Estimates(Figures):
    npu: str
    cycles: int
    sram_bytes: int
    flash_bytes: int

    def rows(self) -> dict[str, str]:
        memory = f"{self.sram_bytes:,} bytes of SRAM and {self.flash_bytes:,} of flash"
        return {"NPU": f"{self.cycles:,} cycles, {memory}, as Vela estimates for the {self.npu}"}


def compile_for_npu(path: Path) -> Estimates:
    """Raises `UnsupportedError` if an operator stays on the CPU."""
    with tempfile.TemporaryDirectory(prefix="tensorferry-") as folder:
        summary = EngineProcess("vela").call("compile", str(path), folder, ACCELERATOR)
        compiled = fb.ModelT.InitFromPackedBuf(next(Path(folder).glob("*.tflite")).read_bytes())
    left = []
    for subgraph in compiled.subgraphs:
        for operator in subgraph.operators or ():
            if (op := operator_name(compiled.operatorCodes[operator.opcodeIndex])) != f"{CUSTOM}ethos-u":
                left.append(f"{op} '{subgraph.tensors[operator.outputs[0]].name.decode()}'")
    if left:
        raise UnsupportedError("Vela leaves these operators on the CPU", problems=left)
    sram, flash = (round(float(summary[f"{area}_memory_used"]) * _KIB) for area in ("sram", "off_chip_flash"))
    return Estimates(ACCELERATOR, round(float(summary["cycles_total"])), sram, flash)
