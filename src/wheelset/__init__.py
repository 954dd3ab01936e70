"""Release native packages that run on every CPU and use the best instructions and GPU of each."""

__version__ = "0.3.0"
