"""The command line: thin click commands over `tirc.driver`, each loaded when it is called."""

import gc
import os
import sys
from typing import NoReturn

#: The script that `tirc completion` prints sets this, and calls tirc for the words that may come next.
COMPLETION_VARIABLE = "_TIRC_COMPLETE"


def main() -> NoReturn:
    """The `tirc` process. Within another process, use `tirc.cli.app.invoke`."""
    # Importing and compiling make many objects and little cyclic garbage. So only a long command
    # ever collects, and none looks through its objects again on the way out.
    gc.set_threshold(1_000_000)
    try:
        if request := os.environ.get(COMPLETION_VARIABLE):
            from tirc.cli.completion import answer

            sys.exit(answer(request))
        from tirc.cli.app import invoke

        status = invoke(sys.argv[1:])
    except KeyboardInterrupt:
        _die_of_interrupt()
    gc.freeze()
    sys.exit(status)


def _die_of_interrupt() -> NoReturn:
    """A shell stops its loop or script only if the signal itself ended the command."""
    import signal

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.kill(os.getpid(), signal.SIGINT)
    sys.exit(128 + signal.SIGINT)
