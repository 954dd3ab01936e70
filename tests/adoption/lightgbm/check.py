import lightgbm
import numpy as np
from lightgbm import _wheelset


def check():
    x = np.random.default_rng(0).random((500, 8))
    device = "gpu" if _wheelset.gpu() else "cpu"
    data = lightgbm.Dataset(x, x[:, 0] + 2 * x[:, 1])
    model = lightgbm.train({"verbose": -1, "num_threads": 1, "device": device}, data, 5)
    return {"predict": model.predict(x[:97])}
