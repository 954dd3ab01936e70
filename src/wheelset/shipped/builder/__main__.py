"""`python -I DIRECTORY`, which cibuildwheel runs before each build."""

import importlib
import os
import sys

parent, name = os.path.split(os.path.dirname(os.path.abspath(__file__)))
sys.path.insert(0, parent)
sys.exit(importlib.import_module(f"{name}.container").main())
