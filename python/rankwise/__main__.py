"""The `rankwise` command."""

import signal
import sys

from rankwise import _native
from rankwise._relaunch import COMMAND

__all__: list[str] = []


def main() -> int:
    """Runs the command line in `sys.argv` and returns the exit status."""
    # Python's own handler only sets a flag, which nothing would read until Rust returned.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_command(sys.argv, COMMAND)


if __name__ == "__main__":
    sys.exit(main())
