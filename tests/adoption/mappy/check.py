import random

import mappy


def reads(count):
    numbers = random.Random(1)
    genome = "".join(numbers.choices("ACGT", k=20_000))
    starts = [numbers.randrange(18_000) for _ in range(count)]
    noisy = [
        "".join(base for base in genome[start : start + 2_000] if numbers.random() > 0.05)
        for start in starts
    ]
    return mappy.Aligner(seq=genome, preset="map-ont"), noisy


def check():
    aligner, queries = reads(3)
    hits = [hit for query in queries for hit in aligner.map(query)]
    return {"hits": [number for hit in hits for number in (hit.r_st, hit.r_en, hit.mlen, hit.NM)]}


def benchmark():
    aligner, queries = reads(5)
    return {"map": lambda: [list(aligner.map(query)) for query in queries]}
