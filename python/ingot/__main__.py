"""The `ingot` command."""

import signal
import sys

from ingot._ingot import command_line


def main() -> int:
    # Python's own handler would hold Ctrl-C back until the command had finished.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return command_line(["ingot", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
