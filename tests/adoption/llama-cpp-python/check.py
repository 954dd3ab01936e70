"""The logits of a two-layer Llama with random weights, which this file generates."""

import tempfile
from pathlib import Path

import gguf
import llama_cpp
import numpy as np

TOKENS = [b"<unk>", b"<s>", b"</s>", *(b"<0x%02X>" % byte for byte in range(256))]


def write_model(path, width):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(64)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(2 * width)
    writer.add_block_count(2)
    writer.add_head_count(width // 32)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(TOKENS)
    writer.add_token_scores([0.0] * len(TOKENS))
    writer.add_token_types([2, 3, 3] + [6] * 256)

    shapes = {"token_embd": (len(TOKENS), width), "output": (len(TOKENS), width)}
    norms = ["output_norm"]
    for block in ("blk.0", "blk.1"):
        shapes |= {f"{block}.attn_{part}": (width, width) for part in ("q", "k", "v", "output")}
        shapes |= {f"{block}.ffn_{part}": (2 * width, width) for part in ("gate", "up")}
        shapes[f"{block}.ffn_down"] = (width, 2 * width)
        norms += [f"{block}.attn_norm", f"{block}.ffn_norm"]
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        weights = random.uniform(-1, 1, shape) / shape[1] ** 0.5
        writer.add_tensor(f"{name}.weight", weights.astype(np.float16))
    for name in norms:
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def evaluator(width, length):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tiny.gguf")
        write_model(path, width)
        options = {"n_threads": 1, "n_threads_batch": 1, "use_mmap": False, "verbose": False}
        model = llama_cpp.Llama(str(path), n_ctx=64, logits_all=True, **options)

    def logits():
        model.reset()
        model.eval(list(range(1, length + 1)))
        return model.scores[length - 1]

    return logits


def check():
    return {"logits": evaluator(64, 7)().tolist()}


def benchmark():
    return {"prompt": evaluator(256, 32)}
