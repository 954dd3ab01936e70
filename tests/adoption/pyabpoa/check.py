import random

import pyabpoa


def reads(length):
    numbers = random.Random(1)
    truth = numbers.choices("ACGT", k=length)
    return ["".join(base for base in truth if numbers.random() > 0.05) for _ in range(8)]


def consensus(sequences):
    return pyabpoa.msa_aligner().msa(sequences, out_cons=True, out_msa=False).cons_seq[0]


def check():
    return {str(length): list(consensus(reads(length)).encode()) for length in (17, 97, 500)}


def benchmark():
    sequences = reads(1000)
    return {"consensus": lambda: consensus(sequences)}
