import importlib
import sys

# This runs as `PACKAGE._wheelset.__main__`, so a relative import would not find the loader.
importlib.import_module("..command", sys.modules[str(__package__)].__name__).main()
