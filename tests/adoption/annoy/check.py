import random

from annoy import AnnoyIndex


def filled(width, count):
    numbers, index = random.Random(1), AnnoyIndex(width, "angular")
    for item in range(count):
        index.add_item(item, [numbers.random() for _ in range(width)])
    return index


def check():
    indexes = {width: filled(width, 6) for width in (5, 97)}
    return {str(n): [each.get_distance(0, i) for i in range(1, 6)] for n, each in indexes.items()}


def benchmark():
    index = filled(256, 500)
    index.build(5, n_jobs=1)
    return {"search": lambda: index.get_nns_by_item(0, 10, search_k=2000)}
