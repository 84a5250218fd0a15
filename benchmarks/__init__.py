"""Measurements of speed and accuracy. Run each as `python -m benchmarks.NAME`, on an idle machine."""

import os

import turnscope  # noqa: F401  It turns off ONNX Runtime's telemetry, so it must be imported first.

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
