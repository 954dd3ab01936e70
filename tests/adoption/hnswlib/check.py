import hnswlib
import numpy as np


def filled(width, count):
    points = np.random.default_rng(1).random((count, width), dtype=np.float32)
    index = hnswlib.Index("l2", width)
    index.init_index(count, random_seed=1)
    index.add_items(points, num_threads=1)
    return index, points


def check():
    indexes = {width: filled(width, 8) for width in (5, 97)}
    return {
        str(n): index.knn_query(points[:1], k=8)[1][0] for n, (index, points) in indexes.items()
    }


def benchmark():
    index, points = filled(256, 1000)
    return {"search": lambda: index.knn_query(points[:20], k=10, num_threads=1)}
