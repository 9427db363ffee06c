"""Exit codes, so that a script can tell the endings apart."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from phasescout.campaign.entries import Ending
from phasescout.campaign.errors import InputError, RecordError

BAD_INPUT = 2
EXIT_CODES: dict[Ending, int] = {"finished": 0, "stopped": 3, "halted": 4, "silent": 5, "aborted": 6}


@contextmanager
def without_traceback() -> Iterator[None]:
    """End the process with one line, for an error that the user can mend."""
    try:
        yield
    except (InputError, RecordError, OSError) as error:
        print(f"phasescout: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, InputError) else EXIT_CODES["halted"])
