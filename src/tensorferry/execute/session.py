"""The one place that opens ONNX Runtime."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

_FATAL_ONLY = 4


def onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import, and reports usage by default.
    import onnxruntime  # type: ignore[import-untyped]

    return onnxruntime


def session_name() -> str:
    return f"ONNX Runtime {onnxruntime().__version__}"


def open_session(model: bytes | Path, *, optimize: bool = False, data_folder: Path | None = None) -> Any:
    """A session on one thread. A judge leaves `optimize` off, so that it runs the operators as they are written."""
    ort = onnxruntime()
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_cpu_mem_arena = False
    if data_folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(data_folder))
    source = model if isinstance(model, bytes) else str(model)
    return ort.InferenceSession(source, options, providers=["CPUExecutionProvider"], enable_fallback=False)
