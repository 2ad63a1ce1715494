"""Running many seeds in worker processes, so that a crash or a hang is one more report."""

import multiprocessing
import signal
from collections import deque
from multiprocessing.connection import wait

from tests.fuzz.trial import Report

#: A worker starts afresh after this many cases, since LLVM keeps some memory from each compilation.
_BATCH = 400
#: For one case. The first limit is on processor time, so a busy machine is no hang; the second finds a deadlock.
_LIMITS = {signal.ITIMER_PROF: 60, signal.ITIMER_REAL: 600}


def _work(run, cases, connection):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for case in cases:
        for timer, seconds in _LIMITS.items():
            signal.setitimer(timer, seconds)
        connection.send(run(*case))


def _cause(status):
    if -status in (signal.SIGPROF, signal.SIGALRM):
        return "it hangs"
    return f"it crashes with {signal.Signals(-status).name if status < 0 else f'the status {status}'}"


def campaign(run, cases, jobs):
    """Yields `run(seed, kind)` for each such pair of `cases`, as they finish."""
    context, waiting, workers = multiprocessing.get_context("spawn"), deque(cases), {}
    batch = min(_BATCH, -(-len(waiting) // jobs))
    try:
        while waiting or workers:
            while waiting and len(workers) < jobs:
                own = deque(waiting.popleft() for _ in range(min(batch, len(waiting))))
                reader, writer = context.Pipe(duplex=False)
                process = context.Process(target=_work, args=(run, list(own), writer))
                process.start()
                writer.close()
                workers[reader] = process, own
            for reader in wait(workers):
                process, own = workers[reader]
                try:
                    report = reader.recv()
                except EOFError:
                    process.join()
                    reader.close()
                    del workers[reader]
                    if own:
                        yield Report(*own.popleft(), problem=_cause(process.exitcode))
                        waiting.extendleft(reversed(own))
                else:
                    own.popleft()
                    yield report
    finally:
        for process, _ in workers.values():
            process.kill()
