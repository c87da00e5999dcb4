"""The command-line interface, `jaxbandits`."""

import gc
import os
import signal
import sys

from jaxbandits.cli.cache import enable_jax_cache
from jaxbandits.cli.commands import app
from jaxbandits.cli.console import configure_streams, report_errors_and_warnings
from jaxbandits.cli.execution import INTERRUPTED_EXIT_CODE
from jaxbandits.core.distributed import disconnect_hosts

__all__ = ["app", "main"]

_GC_ALLOCATION_THRESHOLD = 200_000


def main() -> None:
    """Configure the process, and run the subcommand in `sys.argv`."""
    # A cluster scheduler sends SIGTERM before it kills a job. Handling it like Ctrl-C saves the checkpoint.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # By default, garbage collection rescans the libraries' objects, which takes a quarter of a small job's time.
    gc.freeze()
    gc.set_threshold(_GC_ALLOCATION_THRESHOLD)
    configure_streams()
    with report_errors_and_warnings():
        enable_jax_cache()
    try:
        app()
    except SystemExit as system_exit:
        if system_exit.code == INTERRUPTED_EXIT_CODE:  # A normal exit would wait for running compilations.
            sys.stdout.flush()
            sys.stderr.flush()
            disconnect_hosts()
            os._exit(INTERRUPTED_EXIT_CODE)
        gc.freeze()
        raise
