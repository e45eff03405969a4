"""What compiled libraries print, kept off the terminal."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO


@contextmanager
def diverted(descriptor: int) -> Iterator[IO[bytes]]:
    """Send standard output (1) or error (2) to a temporary file, and give that file."""
    sys.stdout.flush()
    sys.stderr.flush()
    with tempfile.TemporaryFile() as log:
        terminal = os.dup(descriptor)
        os.dup2(log.fileno(), descriptor)
        try:
            yield log
        finally:
            os.dup2(terminal, descriptor)
            os.close(terminal)
