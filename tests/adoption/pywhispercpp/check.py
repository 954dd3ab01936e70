"""Language detection by a one-layer Whisper with random weights, which this file generates."""

import struct
import tempfile
from pathlib import Path

import _pywhispercpp as whisper
import numpy as np

VOCABULARY, MELS, WIDTH = 51865, 80, 64


def shapes(frames):
    def layer(name, outputs, inputs=None):
        weight = (outputs, inputs) if inputs else (outputs,)
        bias = {} if name.endswith("key") else {f"{name}.bias": (outputs,)}
        return {f"{name}.weight": weight, **bias}

    found = {
        "encoder.positional_embedding": (frames, WIDTH),
        "encoder.conv1.weight": (WIDTH, MELS, 3),
        "encoder.conv1.bias": (WIDTH, 1),
        "encoder.conv2.weight": (WIDTH, WIDTH, 3),
        "encoder.conv2.bias": (WIDTH, 1),
        "decoder.positional_embedding": (8, WIDTH),
        "decoder.token_embedding.weight": (VOCABULARY, WIDTH),
        **layer("encoder.ln_post", WIDTH),
        **layer("decoder.ln", WIDTH),
    }
    for block in ("encoder.blocks.0", "decoder.blocks.0"):
        found |= layer(f"{block}.mlp_ln", WIDTH)
        found |= layer(f"{block}.mlp.0", 4 * WIDTH, WIDTH) | layer(
            f"{block}.mlp.2", WIDTH, 4 * WIDTH
        )
    for attention in (
        "encoder.blocks.0.attn",
        "decoder.blocks.0.attn",
        "decoder.blocks.0.cross_attn",
    ):
        found |= layer(f"{attention}_ln", WIDTH)
        for part in ("query", "key", "value", "out"):
            found |= layer(f"{attention}.{part}", WIDTH, WIDTH)
    return found


def model(frames):
    random = np.random.default_rng(0)
    header = (0x67676D6C, VOCABULARY, frames, WIDTH, 2, 1, 8, WIDTH, 2, 1, MELS, 1, MELS, 201)
    parts = [
        struct.pack("<14i", *header),
        random.random((MELS, 201), np.float32).tobytes(),
        bytes(4),
    ]
    for name, shape in shapes(frames).items():
        is_half = name.endswith("weight") and len(shape) > 1
        values = random.uniform(-0.3, 0.3, shape).astype(np.float16 if is_half else np.float32)
        parts.append(
            struct.pack(f"<{3 + len(shape)}i", len(shape), len(name), is_half, *shape[::-1])
        )
        parts += [name.encode(), values.tobytes()]
    return b"".join(parts)


def detector(frames):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "tiny.bin")
        path.write_bytes(model(frames))
        options = whisper.whisper_context_default_params()
        context = whisper.whisper_init_from_file_with_params(str(path), options)
    mel = np.sin(np.arange(MELS * 2 * frames, dtype=np.float32))
    assert whisper.whisper_set_mel(context, mel, 2 * frames, MELS) == 0

    def probabilities():
        result = np.zeros(whisper.whisper_lang_max_id() + 1, np.float32)
        assert whisper.whisper_lang_auto_detect(context, 0, 1, result) >= 0
        return result.tolist()

    return probabilities


def check():
    return {"languages": detector(16)()}


def benchmark():
    return {"detect": detector(256)}
