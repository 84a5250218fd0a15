"""Charts as SVG, with no script. Places across are percentages, so that text keeps its size on a phone."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from turnscope.instrumentation.stats.intervals import Interval

_HEIGHT, _TOP, _BOTTOM = 270, 12, 24
_ROW = 40
# Okabe and Ito's colours, which colour-blind readers can tell apart. Each has a dash of its own too.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
_DASHES = ("", "6 3", "2 3", "8 3 2 3")
_MAX_POINTS = 500
# On a phone: the least room between two ticks, and the room that a character takes, in percent.
_TICK_ROOM, _CHARACTER = 12, 2.4
_LINE = 15

Scale = Callable[[float], float]
_Namer = Callable[[float], str]


@dataclass(frozen=True)
class Series:
    name: str
    points: Sequence[tuple[float, float]]
    joined: bool = True
    dots: bool = True
    # For each point.
    labels: Sequence[str] = ()
    links: Sequence[str] = ()
    # In place of the next in the palette.
    colour: str | None = None


@dataclass(frozen=True)
class Plot:
    x_title: str
    y_title: str
    series: Sequence[Series]
    log_x: bool = False
    # Lines across, each with its name.
    limits: Sequence[tuple[str, float]] = ()
    # A height that the scale takes in, whatever the points.
    reach: float = 0
    # What to call a whole number across, such as a day. There are then no ticks between those.
    x_name: _Namer | None = None


@dataclass(frozen=True)
class Ranges:
    x_title: str
    rows: Sequence[tuple[str, Interval]]


def draw(chart: Plot | Ranges) -> Markup:
    return _plot(chart) if isinstance(chart, Plot) else _ranges(chart)


def _tag(name: str, text: object = "", **attributes: object) -> Markup:
    pairs = Markup(" ").join(
        Markup('{}="{}"').format(
            key.strip("_").replace("_", "-"), round(value, 2) if isinstance(value, float) else value
        )
        for key, value in attributes.items()
    )
    return Markup("<{0} {1}>{2}</{0}>").format(name, pairs, text)


def _across(percent: float) -> str:
    return f"{percent:.2f}%"


def _scale(values: Sequence[float], start: float, end: float, steps: int = 5) -> tuple[list[float], Scale]:
    """Round ticks that take in zero and every value, and where a value falls."""
    low, high = min(0.0, *values), max(0.0, *values)
    rough = (high - low or steps) / steps
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * times for times in (1, 2, 5, 10) if unit * times >= rough)
    first = math.floor(low / step)
    ticks = [index * step for index in range(first, max(math.ceil(high / step), first + 1) + 1)]
    return ticks, lambda value: start + (value - ticks[0]) / (ticks[-1] - ticks[0]) * (end - start)


def _log_scale(values: Sequence[float], start: float, end: float) -> tuple[list[float], Scale]:
    low, high = math.log(min(values)) - 0.2, math.log(max(values)) + 0.2

    def place(value: float) -> float:
        return start + (math.log(value) - low) / (high - low) * (end - start)

    ticks: list[float] = []
    for value in sorted(set(values)):
        if not ticks or place(value) - place(ticks[-1]) >= _TICK_ROOM:
            ticks.append(value)
    return ticks, place


def _number(value: float) -> str:
    return f"{value:,g}"


def _x_axis(ticks: Sequence[float], x: Scale, bottom: int, name: _Namer = _number) -> list[Markup]:
    parts = []
    for tick in ticks:
        at = _across(x(tick))
        parts.append(_tag("line", class_="rule" if tick else "limit", x1=at, x2=at, y1=_TOP, y2=bottom))
        parts.append(_tag("text", name(tick), x=at, y=bottom + 16, text_anchor="middle"))
    return parts


def _figure(parts: Sequence[Markup], height: int, label: str, x_title: str, kind: str) -> Markup:
    svg = _tag("svg", Markup().join(parts), height=height, role="group", aria_label=label)
    return _tag("div", svg + _tag("p", x_title, class_="quiet"), class_=f"chart {kind}")


def _plot(plot: Plot) -> Markup:
    points = [point for series in plot.series for point in series.points]
    if not points:
        return Markup()
    bottom = _HEIGHT - _BOTTOM
    x_ticks, x = (_log_scale if plot.log_x else _scale)([one for one, _ in points], 0, 100)
    heights = [plot.reach, *(one for _, one in points), *(one for _, one in plot.limits)]
    y_ticks, y = _scale(heights, bottom, _TOP)
    x_name = plot.x_name or _number
    parts = _x_axis([one for one in x_ticks if not (plot.x_name and one % 1)], x, bottom, x_name)
    for tick in y_ticks:
        parts.append(_tag("line", class_="rule", x1=0, x2="100%", y1=y(tick), y2=y(tick)))
        parts.append(_tag("text", f"{tick:,g}", x=-8, y=y(tick) + 4, text_anchor="end"))
    labels = _Labels()
    for name, limit in plot.limits:
        parts.append(_tag("line", class_="budget", x1=0, x2="100%", y1=y(limit), y2=y(limit)))
        parts.append(labels.place(name, 0, y(limit)))
    keys = []
    for index, series in enumerate(plot.series):
        colour = series.colour or _COLOURS[index % len(_COLOURS)]
        stroke = {"stroke": colour, "stroke_width": 2, "stroke_dasharray": _DASHES[index % len(_DASHES)]}
        parts += _series(series, x, y, stroke, labels, x_name)
        sample = (
            _tag("line", x1=0, x2=22, y1=7, y2=7, **stroke)
            if series.joined
            else _tag("circle", cx=11, cy=7, r=4, fill=colour)
        )
        keys += [_tag("span", _tag("svg", sample, aria_hidden="true") + series.name)] if series.points else []
    chart = _figure(parts, _HEIGHT, f"{plot.y_title} by {plot.x_title}", plot.x_title, "plot")
    return _tag("p", plot.y_title, class_="quiet") + chart + _tag("p", Markup().join(keys), class_="legend")


def _series(
    series: Series, x: Scale, y: Scale, stroke: dict[str, object], labels: "_Labels", x_name: _Namer
) -> list[Markup]:
    parts = []
    numbered = list(enumerate(series.points))
    shown = [*numbered[: -1 : len(numbered) // _MAX_POINTS + 1], *numbered[-1:]]
    if series.joined:
        path = " ".join(f"{x(across):.2f},{y(up):.1f}" for _, (across, up) in shown)
        line = _tag("polyline", points=path, fill="none", vector_effect="non-scaling-stroke", **stroke)
        # A line's points cannot be percentages, so it has a box of its own that stretches.
        parts.append(_tag("svg", line, viewBox=f"0 0 100 {_HEIGHT}", preserveAspectRatio="none"))
    for index, (across, up) in shown if series.dots else ():
        name = series.labels[index] if series.labels else series.name
        hint, radius = f"{name}: {x_name(across)}, {up:,g}", 5 if len(shown) < 50 else 2
        dot = _tag(
            "circle", _tag("title", hint), cx=_across(x(across)), cy=y(up), r=radius, fill=stroke["stroke"]
        )
        dot += labels.place(name, x(across), y(up)) if series.labels else Markup()
        parts.append(_tag("a", dot, href=series.links[index], aria_label=hint) if series.links else dot)
    return parts


class _Labels:
    """Puts each label beside its point, on the side that has room, and clear of the others."""

    def __init__(self) -> None:
        self._taken: list[tuple[float, float, float]] = []

    def place(self, text: str, x: float, point_y: float) -> Markup:
        width, leftward = len(text) * _CHARACTER, x > 50
        left, y = x - width * leftward, point_y - 7
        step = _LINE if y < _HEIGHT / 3 else -_LINE
        while any(
            abs(y - at) < _LINE and left < end and start < left + width for start, end, at in self._taken
        ):
            y += step
        self._taken.append((left, left + width, y))
        side = {"text_anchor": "end", "dx": -6} if leftward else {"dx": 6}
        at = _across(x)
        leader = (
            _tag("line", class_="limit", x1=at, x2=at, y1=y, y2=point_y) if y != point_y - 7 else Markup()
        )
        return leader + _tag("text", text, class_="strong halo", x=at, y=y, **side)


def _ranges(chart: Ranges) -> Markup:
    if not chart.rows:
        return Markup()
    bottom = _TOP + _ROW * len(chart.rows)
    ends = [end for _, one in chart.rows for end in (one.low, one.estimate, one.high) if end is not None]
    ticks, x = _scale(ends, 0, 100, steps=4)
    parts = _x_axis(ticks, x, bottom)
    for index, (label, one) in enumerate(chart.rows):
        y = _TOP + _ROW * index + 28
        parts.append(_tag("text", label[:40], class_="strong halo", x=0, y=y - 11))
        if one.low is not None and one.high is not None:
            low, high = _across(x(one.low)), _across(x(one.high))
            parts.append(_tag("line", class_="playhead", x1=low, x2=high, y1=y, y2=y))
        hint = _tag("title", f"{one.estimate:,g}")
        parts.append(_tag("circle", hint, class_="count", cx=_across(x(one.estimate)), cy=y, r=4))
    return _figure(parts, bottom + _BOTTOM, chart.x_title, chart.x_title, "ranges")
