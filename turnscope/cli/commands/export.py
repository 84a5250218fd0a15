"""turnscope export"""

from typing import Annotated

import typer

from turnscope.cli import options
from turnscope.core.errors import InputError


def export(
    folder: options.RunFolder,
    otlp: options.Otlp = None,
    zipkin: options.Zipkin = None,
    jaeger_ui: options.JaegerUi = None,
    trace_text: options.TraceText = False,
    again: Annotated[bool, typer.Option("--again", help="Also send traces that Jaeger has already.")] = False,
) -> None:
    """Send a stored run's traces to a collector."""
    from turnscope.cli import console
    from turnscope.cli.jaeger_links import link_pages
    from turnscope.cli.presenting import show_link
    from turnscope.core.phrases import counted
    from turnscope.instrumentation.telemetry.export import open_collectors
    from turnscope.jaeger.query import Query
    from turnscope.results.opening import open_result

    result = open_result(folder)
    collectors = open_collectors(otlp, zipkin)
    if not collectors:
        raise InputError(
            "No collector is named. Add --otlp URL or --zipkin URL, or set OTEL_EXPORTER_OTLP_ENDPOINT. "
            f"To start a Jaeger for it: turnscope jaeger {folder}"
        )
    results, ui = console.results(), jaeger_ui or collectors[0].jaeger_ui
    held: set[str] = set()
    # Jaeger 1 would show each span twice. With two collectors, there is no telling which one feeds it.
    if ui and not again and len(collectors) == 1 and (jaeger_ui or collectors[0].may_be_local_jaeger):
        with Query(ui) as query:
            held = {trace.trace_id for trace in result.traces() if query.spans_of(trace.trace_id)}
    if held:
        results.out(f"Jaeger at {ui} has {counted(len(held), 'trace')} already. --again sends those too.")
    for collector in collectors:
        if not collector.send_all(one for one in result.traces(trace_text) if one.trace_id not in held):
            traces = counted(sum(one.trace_id not in held for one in result.traces()), "trace")
            console.warn(
                f"{collector.name} took {collector.delivered} of {traces}: {collector.refusal}",
                "Error",
            )
            raise typer.Exit(1)
        if collector.delivered:
            results.out(f"Sent {counted(collector.delivered, 'trace')} to {collector.name}")
        elif not held:
            results.out(f"{result.folder} has no traces to send.")
    if ui:
        link_pages(result, ui)
    show_link(result, ui)
