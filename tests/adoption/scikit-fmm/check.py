import numpy
import skfmm


def circle(width):
    x, y = numpy.meshgrid(*[numpy.linspace(-1, 1, width)] * 2)
    return x * x + y * y - 0.25


def check():
    return {"distance": skfmm.distance(circle(23)).ravel().tolist()}


def benchmark():
    contour = circle(150)
    return {"distance": lambda: skfmm.distance(contour)}
