"""A Whisper checkpoint as 8-bit ONNX graphs that take a short window and can be stopped in mid-run.

Whisper was trained on 30 s windows that end in silence, and without that silence it repeats itself.
So every attention over the audio also takes the keys and values of a ready-made silent tail.
"""

from collections.abc import Callable
from pathlib import Path

from onnx import TensorProto

from turnscope.pipeline.providers.local.models import store
from turnscope.pipeline.providers.local.models.graph import CONTRIB, Graph, building
from turnscope.pipeline.providers.local.models.weights import WHISPER_FILES, Checkpoint


def whisper_folder(model: str, add_tail: Callable[[Path], None]) -> Path:
    def fill(target: Path) -> None:
        checkpoint = Checkpoint(store.source_folder(model), "whisper")
        for name, build in (("encoder", _build_encoder), ("decoder", _build_decoder)):
            with building(checkpoint, target / f"{name}.onnx") as graph:
                build(graph)
        store.copy_files(checkpoint.folder, target, *WHISPER_FILES)
        add_tail(target)

    return store.converted(model, "whisper-onnx-2", fill)


def _norm(graph: Graph, x: str, name: str) -> str:
    return graph.op("LayerNormalization", x, graph.weight(f"{name}.weight"), graph.weight(f"{name}.bias"))


def _feed_forward(graph: Graph, x: str, at: str) -> str:
    hidden = graph.op("Gelu", graph.linear(_norm(graph, x, f"{at}.final_layer_norm"), f"{at}.fc1"))
    return graph.op("Add", x, graph.linear(hidden, f"{at}.fc2"))


def _heads(graph: Graph, x: str, count: int) -> str:
    return graph.op("Transpose", graph.op("Reshape", x, graph.integers(0, 0, count, -1)), perm=[0, 2, 1, 3])


def _with_tail(graph: Graph, x: str, at: str, heads: int, name: str) -> list[str]:
    """Keys and values of the audio, then of the silent tail."""
    joined = []
    for part in "kv":
        own = _heads(graph, graph.linear(x, f"{at}.{part}_proj"), heads)
        tail = graph.input(
            f"tail_{name}_{part}", [1, heads, "tail", graph.checkpoint.config["d_model"] // heads]
        )
        joined.append(graph.op("Concat", own, tail, axis=2))
        graph.output(f"{name}_{part}", joined[-1])
    return joined


def _attend(graph: Graph, x: str, at: str, heads: int, name: str, keys: str, values: str) -> str:
    """The bias lets each frame of the tail stand for the many that were merged into it."""
    bias = graph.input(f"{name}_bias", [1, heads, 1, "keys"])
    size = graph.checkpoint.config["d_model"] // heads
    queries = _heads(graph, graph.linear(x, f"{at}.q_proj"), heads)
    scores = graph.op("FusedMatMul", queries, keys, domain=CONTRIB, transB=1, alpha=size**-0.5)
    mixed = graph.op("MatMul", graph.op("Softmax", graph.op("Add", scores, bias)), values)
    merged = graph.op("Reshape", graph.op("Transpose", mixed, perm=[0, 2, 1, 3]), graph.integers(0, 0, -1))
    return graph.linear(merged, f"{at}.out_proj")


def _build_encoder(graph: Graph) -> None:
    config = graph.checkpoint.config
    x = graph.input("mel", [1, config["num_mel_bins"], "frames"])
    for name, stride in (("conv1", 1), ("conv2", 2)):
        weights = (graph.weight(f"model.encoder.{name}.{part}") for part in ("weight", "bias"))
        x = graph.op("Gelu", graph.op("Conv", x, *weights, pads=[1, 1], strides=[stride]))
    # A window that begins in mid-speech comes with one frame more, which only the convolutions need.
    first = graph.input("first", [1], TensorProto.INT64)
    spare = graph.op("Min", first, graph.integers(1))
    x = graph.op("Slice", x, spare, graph.op("Shape", x, start=2), graph.integers(2))
    end = graph.op("Add", first, graph.op("Shape", x, start=2))
    positions = graph.op("Slice", graph.weight("model.encoder.embed_positions.weight"), first, end)
    x = graph.op("Add", graph.op("Transpose", x, perm=[0, 2, 1]), positions)
    heads = config["encoder_attention_heads"]
    for index in range(config["encoder_layers"]):
        at = f"model.encoder.layers.{index}"
        normed = _norm(graph, x, f"{at}.self_attn_layer_norm")
        keys, values = _with_tail(graph, normed, f"{at}.self_attn", heads, f"self{index}")
        x = graph.op("Add", x, _attend(graph, normed, f"{at}.self_attn", heads, f"self{index}", keys, values))
        x = _feed_forward(graph, x, at)
    x = _norm(graph, x, "model.encoder.layer_norm")
    for index in range(config["decoder_layers"]):
        at = f"model.decoder.layers.{index}.encoder_attn"
        _with_tail(graph, x, at, config["decoder_attention_heads"], f"cross{index}")


def _build_decoder(graph: Graph) -> None:
    config = graph.checkpoint.config
    heads = config["decoder_attention_heads"]
    size = config["d_model"] // heads
    x = graph.embed_tokens("model.decoder.embed_tokens")
    end = graph.op("Add", graph.op("Cast", "last_position", to=TensorProto.INT64), graph.integers(1))
    start = graph.op("Sub", end, graph.op("Shape", "tokens", start=1))
    x = graph.op(
        "Add", x, graph.op("Slice", graph.weight("model.decoder.embed_positions.weight"), start, end)
    )
    for index in range(config["decoder_layers"]):
        at = f"model.decoder.layers.{index}"
        normed = _norm(graph, x, f"{at}.self_attn_layer_norm")
        qkv = graph.linear(normed, *(f"{at}.self_attn.{part}_proj" for part in "qkv"))
        attended = graph.cached_attention(qkv, heads, [1, heads, config["max_target_positions"], size])
        x = graph.op("Add", x, graph.linear(attended, f"{at}.self_attn.out_proj"))
        keys, values = (graph.input(f"cross{index}_{part}", [1, heads, "keys", size]) for part in "kv")
        normed = _norm(graph, x, f"{at}.encoder_attn_layer_norm")
        x = graph.op(
            "Add", x, _attend(graph, normed, f"{at}.encoder_attn", heads, f"cross{index}", keys, values)
        )
        x = _feed_forward(graph, x, at)
    graph.logits(_norm(graph, x, "model.decoder.layer_norm"), "proj_out", "model.decoder.embed_tokens")
