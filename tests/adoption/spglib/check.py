import itertools

import spglib


def silicon(repeats):
    """A supercell of the diamond structure."""
    basis = [(0, 0, 0), (0, 0.5, 0.5), (0.5, 0, 0.5), (0.5, 0.5, 0)]
    basis += [tuple(x + 0.25 for x in atom) for atom in basis]
    positions = [
        [(x + shift) / repeats for x, shift in zip(atom, cell, strict=True)]
        for cell in itertools.product(range(repeats), repeat=3)
        for atom in basis
    ]
    edge = 5.43 * repeats
    return [[edge, 0, 0], [0, edge, 0], [0, 0, edge]], positions, [14] * len(positions)


def check():
    found = spglib.get_symmetry_dataset(silicon(1))
    assert found.number == 227
    return {"operations": [len(found.rotations)], "lattice": found.std_lattice.ravel().tolist()}


def benchmark():
    cell = silicon(2)
    return {"symmetry": lambda: spglib.get_symmetry_dataset(cell)}
