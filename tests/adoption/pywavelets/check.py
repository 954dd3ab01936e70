import numpy as np
import pywt


def image(rows, columns):
    return np.sin(np.arange(rows * columns) * 0.3).reshape(rows, columns)


def check():
    return {
        "dwt2": pywt.dwt2(image(13, 10), "db3")[0].ravel().tolist(),
        "swt": pywt.swt(image(1, 64)[0], "sym4", 2)[0][1].tolist(),
    }


def benchmark():
    data = image(512, 512).astype(np.float32)
    return {"dwt2": lambda: pywt.dwt2(data, "db8"), "swt2": lambda: pywt.swt2(data, "db2", 1)}
