"""The one place that opens ONNX Runtime."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import onnx

from tensorferry.execute.saturation import PRECISE_OPTION, with_exact_products

_FATAL_ONLY = 4


def onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import, and reports usage by default.
    import onnxruntime  # type: ignore[import-untyped]

    return onnxruntime


def session_name() -> str:
    return f"ONNX Runtime {onnxruntime().__version__}"


def open_session(model: onnx.ModelProto | Path, *, optimize: bool = False, data_folder: Path | None = None) -> Any:
    """A session on one thread. A judge leaves `optimize` off, so that it runs the operators as they are written.

    The integer products of a model that is given as a message are exact on every processor.
    """
    options = _options()
    if not optimize:
        options.graph_optimization_level = onnxruntime().GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_cpu_mem_arena = False
    if data_folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(data_folder))
    return _open(str(model) if isinstance(model, Path) else with_exact_products(model).SerializeToString(), options)


def open_default_session(path: Path, *, is_precise: bool) -> Any:
    """A session as users open it, with or without the option that keeps int8 from saturating."""
    options = _options()
    if is_precise:
        options.add_session_config_entry(PRECISE_OPTION, "1")
    return _open(str(path), options)


def _options() -> Any:
    options = onnxruntime().SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    return options


def _open(model: str | bytes, options: Any) -> Any:
    return onnxruntime().InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)
