"""A frozen app imports this before all else, so that the loader may start it as its child.

It is to the loader what `multiprocessing.freeze_support()` is to multiprocessing.
"""

import os

from . import child, children

children.may_relaunch = True

if os.environ.get(children.RELAUNCHED) == children.__name__:
    del os.environ[children.RELAUNCHED]
    child.serve()
