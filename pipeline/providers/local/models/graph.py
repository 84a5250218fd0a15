"""Building ONNX graphs straight from a checkpoint's arrays."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, external_data_helper, helper, numpy_helper

from turnscope.pipeline.providers.local.models.weights import Checkpoint, Tensor

CONTRIB = "com.microsoft"
_PAGE = 4096

Shape = Sequence[int | str]


class Graph:
    """An ONNX graph that is being built.

    Weights go to a side file as they are added, so that no copy of the whole model is ever in memory.
    """

    def __init__(self, checkpoint: Checkpoint, weights_file: BinaryIO) -> None:
        self.checkpoint = checkpoint
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self._file = weights_file

    def input(self, name: str, shape: Shape, kind: int = TensorProto.FLOAT) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, name: str, value: str | None = None) -> None:
        if value:
            self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))

    def constant(self, array: NDArray[Any]) -> str:
        tensor = numpy_helper.from_array(array, f"c{len(self.constants)}")
        if array.nbytes > 1024:
            self._file.write(bytes(-self._file.tell() % _PAGE))
            location = Path(self._file.name).name
            external_data_helper.set_external_data(tensor, location, self._file.tell(), array.nbytes)
            self._file.write(tensor.raw_data)
            tensor.ClearField("raw_data")
        # A copy, since protobuf holds on to the memory of a cleared field.
        self.constants.append(TensorProto.FromString(tensor.SerializeToString()))
        return tensor.name

    def integers(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def weight(self, name: str) -> str:
        return self.constant(self.checkpoint[name])

    def op(self, kind: str, *inputs: str, more_outputs: Sequence[str] = (), **attributes: Any) -> str:
        output = f"n{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [output, *more_outputs], **attributes))
        return output

    def linear(self, x: str, *names: str) -> str:
        """An 8-bit layer; several names are fused into one."""
        weight, bias = self.checkpoint.linear(*names)
        steps, scales = quantize(weight)
        return self.op(
            "DynamicQuantizeMatMul",
            x,
            self.constant(np.ascontiguousarray(steps.T)),
            self.constant(scales.ravel()),
            self.constant(np.array(0, np.int8)),
            *([] if bias is None else [self.constant(bias)]),
            domain=CONTRIB,
        )

    def tokenwise(self, x: str) -> tuple[str, str]:
        """`x` in 8 bits, and its scales. Each token has its own, so none depends on what is read with it."""
        reach = self.op("ReduceMax", self.op("Abs", x), self.integers(-1))
        scales = self.op("Mul", reach, self.constant(np.array(1 / 127, np.float32)))
        one, zero = self.constant(np.array(1, np.float32)), self.constant(np.array(128, np.uint8))
        return self.op("QuantizeLinear", self.op("Div", x, scales), one, zero), scales

    def tokenwise_linear(self, x: tuple[str, str], *names: str) -> str:
        """As `linear`, for what `tokenwise` gave."""
        weight, bias = self.checkpoint.linear(*names)
        steps, scales = quantize(weight)
        product = self.op(
            "MatMulIntegerToFloat",
            x[0],
            self.constant(np.ascontiguousarray(steps.T)),
            self.constant(np.array(1, np.float32)),
            self.constant(scales.ravel()),
            self.constant(np.array(128, np.uint8)),
            self.constant(np.array(0, np.int8)),
            domain=CONTRIB,
        )
        scaled = self.op("Mul", product, x[1])
        return scaled if bias is None else self.op("Add", scaled, self.constant(bias))

    def embed_tokens(self, name: str) -> str:
        """Declares the inputs that every decoder takes, and looks the tokens up."""
        tokens = self.input("tokens", [1, "count"], TensorProto.INT64)
        self.input("wanted", ["wanted_count"], TensorProto.INT64)
        self.input("last_position", [1], TensorProto.INT32)
        self.input("length", [], TensorProto.INT32)
        steps, scales = quantize(self.checkpoint[f"{name}.weight"])
        rows = self.op("Cast", self.op("Gather", self.constant(steps), tokens), to=TensorProto.FLOAT)
        return self.op("Mul", rows, self.op("Gather", self.constant(scales), tokens))

    def cached_attention(self, qkv: str, heads: int, cache_shape: Sequence[int], *rotary: str) -> str:
        """Causal self-attention that writes into a cache which the caller owns."""
        names = [f"cache_key{len(self.nodes)}", f"cache_value{len(self.nodes)}"]
        for name in names:
            self.input(name, cache_shape)
            self.output(f"new_{name}")
        return self.op(
            "GroupQueryAttention",
            *(qkv, "", "", *names, "last_position", "length", *rotary),
            more_outputs=[f"new_{name}" for name in names],
            domain=CONTRIB,
            num_heads=heads,
            kv_num_heads=cache_shape[1],
            do_rotary=int(bool(rotary)),
        )

    def logits(self, x: str, head: str, embeddings: str, tokenwise: bool = False) -> None:
        """Adds the output layer.

        Logits are much of the work, so the caller says which positions need them.
        """
        wanted = self.op("Gather", x, "wanted", axis=1)
        name = head if f"{head}.weight" in self.checkpoint else embeddings
        layer = (
            self.tokenwise_linear(self.tokenwise(wanted), name) if tokenwise else self.linear(wanted, name)
        )
        self.output("logits", layer)


@contextmanager
def building(checkpoint: Checkpoint, path: Path) -> Iterator[Graph]:
    with path.with_suffix(".weights").open("wb") as weights_file:
        graph = Graph(checkpoint, weights_file)
        yield graph
    model = helper.make_model(
        helper.make_graph(graph.nodes, path.stem, graph.inputs, graph.outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid(CONTRIB, 1)],
        ir_version=10,
    )
    path.write_bytes(model.SerializeToString())


def quantize(weight: Tensor) -> tuple[NDArray[np.int8], Tensor]:
    """Signed steps, and each row's scale. Signed weights multiply much faster than unsigned ones.

    Without VNNI, x86 adds each two neighbouring products in 16 bits, and a model talks nonsense if that
    saturates. So it is a pair's sum that must fit in 127, which costs far less than using 7 bits.
    """
    reach = np.maximum(weight.max(axis=1), -weight.min(axis=1))
    pairs = weight[:, :-1:2] + weight[:, 1::2]
    reach = np.maximum(reach, np.abs(pairs, out=pairs).max(axis=1))
    scales = np.maximum(reach[:, None], 1e-12) / np.float32(127)
    weight /= scales
    return np.rint(weight, out=weight).astype(np.int8), scales
