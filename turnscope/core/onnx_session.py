"""Opening an ONNX model on cores that are shared with the audio path."""

from pathlib import Path
from typing import Any

from turnscope.core.errors import InputError


def open_session(path: Path | str, threads: int = 1, cuda: bool = False) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    # A run that is stopped on purpose is logged as an error.
    options.log_severity_level = 4
    # Spinning inside a run saves wake-ups. Spinning after it would take a core from the next model.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Shapes differ on every run, so a plan remembered for each would only grow.
    options.enable_mem_pattern = False
    providers = ["CPUExecutionProvider"]
    if cuda and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        providers.insert(0, "CUDAExecutionProvider")
    try:
        return onnxruntime.InferenceSession(str(path), options, providers=providers)
    except Exception as error:  # Its errors share no base class.
        raise InputError(
            f"Cannot load {path}: {error}. Delete it and run again, or choose another."
        ) from error
