"""What CUDA needs beyond a driver, and what to say when it is missing."""

import ctypes
import importlib.util
import re
import sys
from contextlib import suppress
from pathlib import Path

# CTranslate2's wheels load this when a model first runs, and do not ship it.
CUBLAS = "cublas64_12.dll" if sys.platform == "win32" else "libcublas.so.12"
_CUDA_WORDS = re.compile(r"cuda|cublas|cudnn", re.IGNORECASE)
_PACKAGES = {"cublas": ("cuBLAS 12", "nvidia-cublas-cu12"), "cudnn": ("cuDNN 9", "nvidia-cudnn-cu12")}


def has_device() -> bool:
    import ctranslate2

    return bool(ctranslate2.get_cuda_device_count())


def load_cublas() -> bool:
    """Loads cuBLAS from the system, or else from its pip package, where the system's loader does not look."""
    package = importlib.util.find_spec("nvidia")
    folders = (package.submodule_search_locations or []) if package else []
    installed = [str(path) for folder in folders for path in Path(folder).glob(f"cublas/*/{CUBLAS}")]
    for place in (CUBLAS, *installed):
        with suppress(OSError):
            ctypes.CDLL(place)
            return True
    return False


def explain(error: object) -> str | None:
    """A failure of CUDA's with its remedy, or None if CUDA is not the cause."""
    text = str(error).rstrip(".")
    if not _CUDA_WORDS.search(text):
        return None
    if "out of memory" in text.lower() or "ALLOC_FAILED" in text:
        return f"{text}. Free the GPU's memory, or choose a smaller model"
    for word, (library, package) in _PACKAGES.items():
        if word in text.lower():
            return f"{text}. Install {library} with: pip install {package}"
    return f"{text}. It needs an NVIDIA driver for CUDA 12, and {CUBLAS} from the package nvidia-cublas-cu12"
