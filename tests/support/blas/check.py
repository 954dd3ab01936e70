import blas


def check():
    return {"sums": [blas.doubled_sum([0.5 * n for n in range(count)]) for count in (1, 5, 97)]}
