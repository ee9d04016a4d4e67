"""The `kiln` command of an installed package. It stands outside that, so as to start without NumPy."""

import os
import signal
import sys


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that
    os.execv(os.path.join(os.path.dirname(__file__), "kiln", "bin", "kiln"), ["kiln", *sys.argv[1:]])
