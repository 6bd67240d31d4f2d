"""`safedecode run` puts this directory first on PYTHONPATH, so each Python under its command starts here.

The syntax must be valid in every Python version, since the command may start any interpreter.
"""

import os
import sys

_directory = os.path.dirname(os.path.realpath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != _directory]
try:
    from safedecode.patching.activation import activate_guard

    activate_guard()
except Exception as error:
    _prefix = "safedecode: " + sys.executable + " runs unguarded, since safedecode cannot be imported there: "
    sys.stderr.write(_prefix + " ".join(str(error).split()) + "\n")

_this_module = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")  # the module that this one shadows, if any
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _this_module)
