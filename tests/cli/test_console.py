import os
import sys

from jaxbandits.cli.console import print_message


def test_printing_to_a_closed_pipe_does_not_raise(monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "w") as pipe:  # Closing flushes the pipe, which must not raise either.
        monkeypatch.setattr(sys, "stdout", pipe)
        print_message("table")
