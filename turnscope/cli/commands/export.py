"""turnscope export"""

import typer

from turnscope.cli import options
from turnscope.core.errors import InputError


def export(
    folder: options.RunFolder,
    otlp: options.Otlp = None,
    zipkin: options.Zipkin = None,
    jaeger_ui: options.JaegerUi = None,
    trace_text: options.TraceText = False,
) -> None:
    """Send a stored run's traces to a collector."""
    from turnscope.cli import console
    from turnscope.cli.presenting import show_link
    from turnscope.core.phrases import counted
    from turnscope.instrumentation.telemetry.export import open_collectors
    from turnscope.results.opening import open_result

    result = open_result(folder)
    collectors = open_collectors(otlp, zipkin)
    if not collectors:
        raise InputError(
            "No collector is named. Add --otlp URL or --zipkin URL, or set OTEL_EXPORTER_OTLP_ENDPOINT."
        )
    results = console.results()
    for collector in collectors:
        if not collector.send_all(result.traces(trace_text)):
            traces = counted(sum(1 for _ in result.traces()), "trace")
            console.warn(
                f"{collector.name} took {collector.delivered} of {traces}: {collector.refusal}",
                "Error",
            )
            raise typer.Exit(1)
        results.out(f"Sent {counted(collector.delivered, 'trace')} to {collector.name}")
    show_link(result, jaeger_ui or collectors[0].jaeger_ui)
