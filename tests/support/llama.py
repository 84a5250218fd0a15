"""A real llama-server on loopback, with SmolLM2-135M written as GGUF from its checkpoint."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import gguf
import numpy as np

from tests.support.jaeger import fetch
from tests.support.running import need, wait_until
from tests.support.servers import free_port
from turnscope.pipeline.providers.local.models import store
from turnscope.pipeline.providers.local.models.weights import Checkpoint

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYER_NAMES = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}


def write_gguf(path):
    folder = store.source_folder(MODEL)
    weights, config = Checkpoint(folder, "llama"), json.loads((folder / "config.json").read_text())
    tokenizer = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    vocabulary, special = (
        tokenizer["model"]["vocab"],
        {token["content"] for token in tokenizer["added_tokens"]},
    )
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if one in special else gguf.TokenType.NORMAL for one in tokens]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)

    def add(name, source):
        tensor = np.asarray(weights[f"model.{source}.weight"], np.float32)
        if name.endswith(("attn_q", "attn_k")):
            # llama.cpp rotates neighbouring pairs, and the checkpoint each head's two halves.
            half = config["hidden_size"] // config["num_attention_heads"] // 2
            tensor = tensor.reshape(-1, 2, half, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        kind = gguf.GGMLQuantizationType.Q8_0 if tensor.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(f"{name}.weight", gguf.quantize(tensor, kind), raw_dtype=kind)

    add("token_embd", "embed_tokens")
    add("output_norm", "norm")
    for layer in range(config["num_hidden_layers"]):
        for source, name in LAYER_NAMES.items():
            add(f"blk.{layer}.{name}", f"layers.{layer}.{source}")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def llama_server(scratch, threads=1):
    need(shutil.which("llama-server"), "llama-server is not on PATH")
    write_gguf(scratch / "model.gguf")
    port = free_port()
    command = [
        "llama-server",
        "-m",
        scratch / "model.gguf",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--offline",
    ]
    with subprocess.Popen(
        [*command, "-t", str(threads), "-c", "4096", "-np", "1"], stderr=subprocess.DEVNULL
    ) as process:
        try:
            wait_until(lambda: fetch(f"http://127.0.0.1:{port}/health"))
            yield SimpleNamespace(url=f"http://127.0.0.1:{port}")
        finally:
            process.terminate()
