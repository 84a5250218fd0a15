import turnscope  # noqa: F401  It turns off ONNX Runtime's telemetry, so it must be imported first.
