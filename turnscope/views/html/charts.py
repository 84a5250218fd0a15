"""Charts as SVG, with no script."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from turnscope.instrumentation.stats.intervals import Interval

_WIDTH, _HEIGHT = 760, 300
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 30, 26, 44
_ROW, _LABELS = 26, 220
# Okabe and Ito's colours, which colour-blind readers can tell apart. Each has a dash of its own too.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
_DASHES = ("", "6 3", "2 3", "8 3 2 3")
_MAX_POINTS = 500


@dataclass(frozen=True)
class Series:
    name: str
    points: Sequence[tuple[float, float]]
    joined: bool = True
    dots: bool = True
    labels: Sequence[str] = ()


@dataclass(frozen=True)
class Plot:
    x_title: str
    y_title: str
    series: Sequence[Series]
    log_x: bool = False


@dataclass(frozen=True)
class Ranges:
    x_title: str
    rows: Sequence[tuple[str, Interval]]


def draw(chart: Plot | Ranges) -> Markup:
    return _plot(chart) if isinstance(chart, Plot) else _ranges(chart)


def _tag(name: str, text: object = "", **attributes: object) -> Markup:
    pairs = Markup(" ").join(
        Markup('{}="{}"').format(
            key.strip("_").replace("_", "-"), round(value, 1) if isinstance(value, float) else value
        )
        for key, value in attributes.items()
    )
    return Markup("<{0} {1}>{2}</{0}>").format(name, pairs, text)


def _scale(values: Sequence[float], start: float, end: float) -> tuple[list[float], Callable[[float], float]]:
    """Round ticks that take in zero and every value, and where a value falls."""
    low, high = min(0.0, *values), max(0.0, *values)
    rough = (high - low or 5) / 5
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * times for times in (1, 2, 5, 10) if unit * times >= rough)
    first = math.floor(low / step)
    ticks = [index * step for index in range(first, max(math.ceil(high / step), first + 1) + 1)]
    return ticks, lambda value: start + (value - ticks[0]) / (ticks[-1] - ticks[0]) * (end - start)


def _log_scale(
    values: Sequence[float], start: float, end: float
) -> tuple[list[float], Callable[[float], float]]:
    low, high = math.log(min(values)) - 0.2, math.log(max(values)) + 0.2
    return sorted(set(values)), lambda value: start + (math.log(value) - low) / (high - low) * (end - start)


def _x_axis(ticks: Sequence[float], x: Callable[[float], float], bottom: int, title: str) -> list[Markup]:
    parts = [_tag("text", title, x=(x(ticks[0]) + x(ticks[-1])) / 2, y=bottom + 36, text_anchor="middle")]
    for tick in ticks:
        parts.append(
            _tag("line", class_="rule" if tick else "limit", x1=x(tick), x2=x(tick), y1=_TOP, y2=bottom)
        )
        parts.append(_tag("text", f"{tick:,g}", x=x(tick), y=bottom + 16, text_anchor="middle"))
    return parts


def _svg(parts: Sequence[Markup], height: int, title: str) -> Markup:
    box = f"0 0 {_WIDTH} {height}"
    return _tag("svg", Markup().join(parts), class_="chart", viewBox=box, role="img", aria_label=title)


def _plot(plot: Plot) -> Markup:
    points = [point for series in plot.series for point in series.points]
    if not points:
        return Markup()
    bottom = _HEIGHT - _BOTTOM
    x_ticks, x = (_log_scale if plot.log_x else _scale)([one for one, _ in points], _LEFT, _WIDTH - _RIGHT)
    y_ticks, y = _scale([one for _, one in points], bottom, _TOP)
    parts = [*_x_axis(x_ticks, x, bottom, plot.x_title), _tag("text", plot.y_title, x=0, y=12)]
    for tick in y_ticks:
        parts.append(_tag("line", class_="rule", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=y(tick), y2=y(tick)))
        parts.append(_tag("text", f"{tick:,g}", x=_LEFT - 8, y=y(tick) + 4, text_anchor="end"))
    keys = []
    for index, series in enumerate(plot.series):
        colour = _COLOURS[index % len(_COLOURS)]
        stroke = {"stroke": colour, "stroke_width": 2, "stroke_dasharray": _DASHES[index % len(_DASHES)]}
        shown = [*series.points[: -1 : len(series.points) // _MAX_POINTS + 1], *series.points[-1:]]
        if series.joined:
            path = " ".join(f"{x(across):.1f},{y(up):.1f}" for across, up in shown)
            parts.append(_tag("polyline", points=path, fill="none", **stroke))
        for across, up in shown if series.dots else ():
            hint = _tag("title", f"{series.name}: {across:,g}, {up:,g}")
            parts.append(
                _tag("circle", hint, cx=x(across), cy=y(up), r=4 if len(shown) < 50 else 2, fill=colour)
            )
        for label, (across, up) in zip(series.labels, series.points, strict=False):
            parts.append(_tag("text", label, class_="strong", x=x(across) + 7, y=y(up) - 5))
        sample = (
            _tag("line", x1=0, x2=22, y1=7, y2=7, **stroke)
            if series.joined
            else _tag("circle", cx=11, cy=7, r=4, fill=colour)
        )
        keys.append(_tag("span", _tag("svg", sample) + series.name))
    return _svg(parts, _HEIGHT, f"{plot.y_title} by {plot.x_title}") + _tag(
        "p", Markup().join(keys), class_="legend"
    )


def _ranges(chart: Ranges) -> Markup:
    if not chart.rows:
        return Markup()
    bottom = _TOP + _ROW * len(chart.rows)
    ends = [end for _, one in chart.rows for end in (one.low, one.estimate, one.high) if end is not None]
    ticks, x = _scale(ends, _LABELS, _WIDTH - _RIGHT)
    parts = _x_axis(ticks, x, bottom, chart.x_title)
    for index, (label, one) in enumerate(chart.rows):
        y = _TOP + _ROW * (index + 0.5)
        parts.append(_tag("text", label[:34], class_="strong", x=_LABELS - 12, y=y + 4, text_anchor="end"))
        if one.low is not None and one.high is not None:
            parts.append(_tag("line", class_="playhead", x1=x(one.low), x2=x(one.high), y1=y, y2=y))
        parts.append(
            _tag("circle", _tag("title", f"{one.estimate:,g}"), class_="count", cx=x(one.estimate), cy=y, r=4)
        )
    return _svg(parts, bottom + _BOTTOM, chart.x_title)
