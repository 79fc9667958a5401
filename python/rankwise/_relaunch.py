"""How the package starts its own command in another process."""

import sys

# With `-m`, a `rankwise` or `torch` in the working directory would stand in for the real one, and
# Python 3.10 has no `-P` to prevent that.
_START = "import sys; sys.path[:] = filter(None, sys.path); from rankwise.__main__ import main"
COMMAND = [sys.executable, "-c", f"{_START}; sys.exit(main())"]
