import importlib
import sys

# This runs as `PACKAGE._wheelset.__main__`, so a relative import would not find the loader.
api = sys.modules[globals()["__spec__"].parent]
importlib.import_module("..command", api.__name__).main()
