"""Tokens per second of llama-cpp-python installations, side by side.

    python benchmarks/llama.py convert MODEL.gguf        SmolLM2-135M-Instruct as F16; needs `gguf`
    python benchmarks/llama.py compare MODEL.gguf THREADS NAME=PROGRAM...

PROGRAM is a Python that has llama-cpp-python, or another build of llama.cpp's own `llama-bench`.
"""

import json
import statistics
import struct
import subprocess
import sys
import urllib.request

REPOSITORY = "https://huggingface.co/HuggingFaceTB/SmolLM2-135M-Instruct/resolve/main"
ROUNDS, PROMPT, GENERATED = 7, 256, 64
TENSORS = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}
# As llama-bench does: one batch, then one token at a time, with no sampling.
MEASURE = f"""
import json, sys, time, llama_cpp
threads = int(sys.argv[2])
model = llama_cpp.Llama(sys.argv[1], n_gpu_layers=-1, n_threads=threads, n_threads_batch=threads,
                        n_ctx=512, flash_attn=True, verbose=False)
def rate(batches):
    model.reset()
    start = time.perf_counter()
    for batch in batches:
        model.eval(batch)
        llama_cpp.llama_synchronize(model.ctx)
    return sum(map(len, batches)) / (time.perf_counter() - start)
work = [[list(range(1, {PROMPT} + 1))], [[token] for token in range(1, {GENERATED} + 1)]]
print(json.dumps([max(rate(each) for _ in range(3)) for each in work]))
"""


def fetch(name: str) -> bytes:
    with urllib.request.urlopen(f"{REPOSITORY}/{name}") as response:
        return bytes(response.read())


def convert(path: str) -> None:
    import gguf
    import numpy as np

    config, tokenizer = json.loads(fetch("config.json")), json.loads(fetch("tokenizer.json"))
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads["attn_q"])
    writer.add_head_count_kv(heads["attn_k"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {each["content"] for each in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([3 if token in special else 1 for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])

    data = fetch("model.safetensors")
    (size,) = struct.unpack_from("<Q", data)
    for name, tensor in json.loads(data[8 : 8 + size]).items():
        if name == "__metadata__":
            continue
        start, end = (8 + size + offset for offset in tensor["data_offsets"])
        bfloat16 = np.frombuffer(data[start:end], np.uint16).astype(np.uint32)
        values = (bfloat16 << 16).view(np.float32).reshape(tensor["shape"])
        for theirs, ours in TENSORS.items():
            name = name.replace(theirs, ours)
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbouring pairs
            values = (
                values.reshape(count, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
            )
        writer.add_tensor(name, values.astype(np.float16 if values.ndim == 2 else np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()


def measure(program: str, model: str, threads: str) -> list[float]:
    if not program.endswith("llama-bench"):
        return list(json.loads(subprocess.check_output([program, "-c", MEASURE, model, threads])))
    options = f"-t {threads} -p {PROMPT} -n {GENERATED} -r 3 -fa 1 -o json".split()
    rows = json.loads(
        subprocess.check_output([program, "-m", model, *options], stderr=subprocess.DEVNULL)
    )
    return [max(row["samples_ts"]) for row in rows]


def compare(model: str, threads: str, *given: str) -> None:
    programs = dict(each.split("=", 1) for each in given)
    rounds = [{n: measure(p, model, threads) for n, p in programs.items()} for _ in range(ROUNDS)]
    for name in programs:
        columns = zip(*(each[name] for each in rounds), strict=True)
        cells = (f"{statistics.median(c):,.0f} ({min(c):,.0f} to {max(c):,.0f})" for c in columns)
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    {"convert": convert, "compare": compare}[sys.argv[1]](*sys.argv[2:])
