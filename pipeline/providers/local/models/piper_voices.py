"""Piper voices, split in two so that a sentence can be decoded a block at a time."""

import json
import re
from pathlib import Path
from typing import Any

from turnscope.core.errors import InputError
from turnscope.core.text_files import user_path
from turnscope.pipeline.providers.local.models import store

_REPOSITORY = "rhasspy/piper-voices"
_VOICE_NAME = re.compile(r"(?P<locale>(?P<language>[a-z]{2,3})_[A-Z]{2})-(?P<name>\w+)-(?P<quality>\w+)")
# Where the VITS decoder begins. It is all convolutions, so any stretch of its input can run alone.
NOISE = "noise"
_DECODER_START = "/dec/conv_pre/Conv"


def check_name(voice: str) -> None:
    if _own_file(voice) is None and not _VOICE_NAME.fullmatch(voice):
        raise InputError(
            f"tts.model is {voice!r}, which is neither a Piper voice such as en_US-ljspeech-medium "
            "nor an .onnx file with its .onnx.json beside it. Check the spelling."
        )


def voice_folder(voice: str) -> Path:
    """Holds voice.json and encoder.onnx, and decoder.onnx unless the voice cannot be split."""
    own = _own_file(voice)

    def fill(target: Path) -> None:
        model, config = (own, Path(f"{own}.json")) if own else download(voice)
        try:
            (target / "voice.json").write_text(json.dumps(json.loads(config.read_bytes())))
            _split(model, target)
        except OSError:
            raise
        except Exception as error:  # onnx passes on protobuf's own errors.
            raise InputError(f"{model} is not a Piper voice: {error}. Download it again.") from error

    return store.converted(str(own or voice), "piper-2", fill)


def _own_file(voice: str) -> Path | None:
    path = user_path(voice)
    files = sorted(path.glob("*.onnx")) if path.is_dir() else [path]
    return next((file for file in files if file.is_file() and Path(f"{file}.json").is_file()), None)


def download(voice: str) -> tuple[Path, Path]:
    """The voice's model and its settings, as published."""
    check_name(voice)
    folder = _VOICE_NAME.sub(r"\g<language>/\g<locale>/\g<name>/\g<quality>", voice)
    config = store.download_file(_REPOSITORY, f"{folder}/{voice}.onnx.json")
    return store.download_file(_REPOSITORY, f"{folder}/{voice}.onnx"), config


def _take_noise_as_input(graph: Any) -> None:
    """A voice draws fresh noise for each sentence, which changes its length. A given table repeats."""
    from onnx import TensorProto, helper

    nodes = []
    for node in graph.node:
        if node.op_type != "RandomNormalLike":
            nodes.append(node)
            continue
        like, out = node.input[0], node.output[0]
        steps: list[tuple[str, list[str], str, dict[str, Any]]] = [
            ("Constant", [], "zero", {"value_int": 0}),
            ("Constant", [], "one", {"value_int": 1}),
            ("Size", [like], "size", {}),
            ("Shape", [like], "shape", {}),
            ("Size", [NOISE], "table", {}),
            ("Range", [f"{out}/zero", f"{out}/size", f"{out}/one"], "places", {}),
            ("Mod", [f"{out}/places", f"{out}/table"], "wrapped", {}),
            ("Gather", [NOISE, f"{out}/wrapped"], "flat", {}),
        ]
        nodes += [
            helper.make_node(kind, given, [f"{out}/{name}"], **more) for kind, given, name, more in steps
        ]
        nodes.append(helper.make_node("Reshape", [f"{out}/flat", f"{out}/shape"], [out]))
    del graph.node[:]
    graph.node.extend(nodes)
    graph.input.append(helper.make_tensor_value_info(NOISE, TensorProto.FLOAT, [None]))


def _split(path: Path, target: Path) -> None:
    import onnx
    from onnx.utils import Extractor

    model = onnx.load(path)
    _take_noise_as_input(model.graph)
    inputs = [value.name for value in model.graph.input]
    start = next((node for node in model.graph.node if node.name == _DECODER_START), None)
    if start is None:
        onnx.save(model, target / "encoder.onnx")
        return
    latent = start.input[0]
    model.graph.value_info.append(onnx.helper.make_tensor_value_info(latent, onnx.TensorProto.FLOAT, None))
    extractor = Extractor(model)
    onnx.save(extractor.extract_model(inputs, [latent]), target / "encoder.onnx")
    # A voice with several speakers tells the decoder which one too.
    speaker = [name for name in inputs if name == "sid"]
    onnx.save(
        extractor.extract_model([latent, *speaker], [model.graph.output[0].name]), target / "decoder.onnx"
    )
