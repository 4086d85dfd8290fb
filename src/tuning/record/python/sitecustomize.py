"""Python runs this file as it starts, since `allocconf record` puts its folder on PYTHONPATH.

Any version of Python may run it, so it uses only old syntax.
"""

import importlib
import os
import sys

folder = os.path.dirname(__file__)
if sys.version_info[:2] >= (3, 9):  # noqa: UP036
    try:
        importlib.import_module("_allocconf_record.launcher").install(folder)
    except (ImportError, OSError):
        # The process that records removes the folder, perhaps just now.
        if os.path.exists(folder):
            raise
else:
    sys.stderr.write("allocconf: cannot record " + sys.executable + ": it is older than 3.9\n")
sys.path[:] = [entry for entry in sys.path if entry != folder]

# This file shadows the installation's own. If there is none, Python ignores the ImportError.
this_module = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
