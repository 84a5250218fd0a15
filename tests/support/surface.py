"""Today's public surface, one fact a line.

`python -m tests.support.surface` prints it. A release keeps the lines that its user docs show.
"""

import inspect
from typing import get_args

import typer.main
from pydantic import BaseModel

import turnscope
from turnscope.audio_fixtures.scenario import BUNDLED, Entry
from turnscope.cli.main import app
from turnscope.config.presets import PRESETS
from turnscope.config.settings import Settings
from turnscope.instrumentation.marks.kinds import KINDS
from turnscope.instrumentation.records.request_record import RequestRecord
from turnscope.instrumentation.records.turn_record import STAGES, TurnRecord
from turnscope.instrumentation.telemetry import names
from turnscope.judging.compare import Comparison
from turnscope.pipeline.providers.registry import PROVIDERS
from turnscope.probes.targets import Target
from turnscope.results.manifest import Manifest
from turnscope.views.spreadsheet import turns_csv

MODELS = {
    "setting": Settings,
    "scenario": Entry,
    "probe-target": Target,
    "turn": TurnRecord,
    "request": RequestRecord,
    "run": Manifest,
    "comparison": Comparison,
}


def command_lines(command, path):
    yield f"command {path}"
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    for place, argument in enumerate(arguments, 1):
        yield f"argument {path} {place}"
        if argument.nargs == -1:
            yield f"argument {path} {place} repeats"
    for option in (one for one in command.params if one.param_type_name == "option"):
        shape = "switch" if option.is_flag else "repeats" if option.multiple else "value"
        yield from (f"flag {path} {name} {shape}" for name in (*option.opts, *option.secondary_opts))
    for name, inner in getattr(command, "commands", {}).items():
        yield from command_lines(inner, f"{path} {name}")


def field_lines(annotation, path, parents=()):
    """Each field under a type, and each fixed word that a field may hold."""
    if isinstance(annotation, str):
        yield f"{path} = {annotation}"
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items() if annotation not in parents else ():
            yield f"{path}.{name}"
            yield from field_lines(field.annotation, f"{path}.{name}", (*parents, annotation))
    else:
        for inner in get_args(annotation):
            yield from field_lines(inner, path, parents)


def provider_lines():
    for section, kinds in PROVIDERS.items():
        for name, kind in kinds.items():
            yield f"setting.{section}.provider = {name}"
            yield from field_lines(kind, f"setting.{section}")
            if "fallback" in kind.model_fields:
                yield f"setting.{section}.fallback.provider = {name}"


def export_lines():
    for name in turnscope.__all__:
        yield f"export {name}"
        if name in ("__version__", "InputError", "TurnRecord"):
            continue
        for place, parameter in enumerate(inspect.signature(getattr(turnscope, name)).parameters.values()):
            where = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else place
            default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
            yield f"export {name}({where}: {parameter.name}{default})"
    yield from (f"export Run.{name}" for name in dir(turnscope.Run) if not name.startswith("_"))
    yield from (f"export Observer.{name}" for name in dir(turnscope.Observer) if not name.startswith("_"))


def surface():
    spans = [value for name, value in vars(names).items() if name.isupper() and isinstance(value, str)]
    lines = [
        *command_lines(typer.main.get_command(app), "turnscope"),
        *(line for name, model in MODELS.items() for line in field_lines(model, name)),
        *provider_lines(),
        *export_lines(),
        *(f"preset {name}" for name in PRESETS),
        *(f"conversation {name}" for name in BUNDLED),
        *(f"stage {name}" for name in STAGES),
        *(f"mark {kind}" for kind in KINDS),
        *(
            f"span-or-attribute {name}"
            for name in (*spans, *names.OPERATIONS.values(), *names.USAGE.values())
        ),
        *(f"csv-column {name}" for name in turns_csv([], {}).strip().replace('"', "").split(",")),
    ]
    return sorted(set(lines))


if __name__ == "__main__":
    print("\n".join(surface()))
