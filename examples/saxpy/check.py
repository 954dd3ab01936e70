"""Every variant must return what the ordinary wheel does. It also runs once on each user's GPU."""

from array import array

from saxpy import saxpy


def run(count):
    y = array("f", [1.5]) * count
    saxpy(0.25, array("f", range(count)), y)
    return list(y)


def check():
    return {f"{count} elements": run(count) for count in (0, 1, 5, 97, 1025)}


def benchmark():
    x, y = array("f", [1]) * 4000, array("f", [0]) * 4000
    return {"saxpy": lambda: saxpy(0.25, x, y)}
