import numpy as np
import soxr


def tone(length, dtype):
    return np.sin(np.arange(length) * 0.05).astype(dtype)


def check():
    return {
        f"{quality}-{dtype}": soxr.resample(tone(997, dtype), 44100, 16000, quality).tolist()
        for quality in ("LQ", "HQ", "VHQ")
        for dtype in ("float32", "float64")
    }


def benchmark():
    signal = tone(480_000, "float32")
    return {q: lambda q=q: soxr.resample(signal, 48000, 44100, q) for q in ("HQ", "VHQ")}
