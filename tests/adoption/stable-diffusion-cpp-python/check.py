"""Upscaling through a small ESRGAN with random weights, which this file generates."""

import ctypes
import json
import random
import struct
import tempfile
from pathlib import Path

import stable_diffusion_cpp.stable_diffusion_cpp as sd

CONVOLUTIONS = {
    "conv_first": (64, 3),
    "conv_body": (64, 64),
    "conv_up1": (64, 64),
    "conv_hr": (64, 64),
    "conv_last": (3, 64),
}


def safetensors():
    numbers, header, data = random.Random(0), {}, b""
    for name, (outputs, inputs) in CONVOLUTIONS.items():
        weights = [numbers.uniform(-0.5, 0.5) / inputs**0.5 for _ in range(outputs * inputs * 9)]
        tensors = {
            "weight": ([outputs, inputs, 3, 3], weights),
            "bias": ([outputs], [0.4] * outputs),
        }
        for part, (shape, values) in tensors.items():
            start, data = len(data), data + struct.pack(f"<{len(values)}f", *values)
            header[f"{name}.{part}"] = {
                "dtype": "F32",
                "shape": shape,
                "data_offsets": [start, len(data)],
            }
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def upscaler(side):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "tiny.safetensors")
        path.write_bytes(safetensors())
        context = sd.new_upscaler_ctx(bytes(path), False, False, 1, 128)
    assert context, "the model did not load"
    pixels = (ctypes.c_uint8 * (side * side * 3))(*(n * 37 % 256 for n in range(side * side * 3)))

    def upscale():
        image = sd.upscale(context, sd.sd_image_t(side, side, 3, pixels), 2)
        assert (image.width, image.height) == (2 * side, 2 * side)
        return image.data[: image.width * image.height * 3]

    return upscale


def check():
    pixels = upscaler(5)()
    assert len(set(pixels)) > 10, "the image is flat"
    return {"pixels": list(map(float, pixels))}  # as floats, since levels may round apart


def benchmark():
    return {"upscale": upscaler(16)}
