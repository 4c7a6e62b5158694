"""A local worker's process: `python -m bayesdif.batching.local_worker SCHEDULER`.

Dask's own command needs a second process, its nanny, in order to end cleanly on a signal.
"""

import asyncio
import gc
import os
import sys

from distributed import Worker

from bayesdif.batching.pools import LOOPBACK, STATUS_PAGES


async def serve(scheduler: str) -> None:
    """Work until the scheduler is gone."""
    async with Worker(
        scheduler,
        host=LOOPBACK,
        dashboard_address=STATUS_PAGES,
        nthreads=1,
        memory_limit=0,
        death_timeout=60,
    ) as worker:
        await worker.finished()
        os._exit(0)  # Nobody waits for a fit that is still running.


if __name__ == "__main__":
    gc.set_threshold(200_000)  # Importing and tracing make many objects, and little garbage.
    asyncio.run(serve(sys.argv[1]))
