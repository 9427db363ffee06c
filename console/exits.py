"""How our processes end: with a code that tells the endings apart, and no traceback for a user's mistake."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from phasescout.campaign.entries import Ending
from phasescout.campaign.errors import InputError, RecordError

BAD_INPUT = 2
_INTERRUPTED = 130  # as typer has it
EXIT_CODES: dict[Ending, int] = {"finished": 0, "stopped": 3, "halted": 4, "silent": 5, "aborted": 6}


@contextmanager
def as_process() -> Iterator[None]:
    """The body of a process. An error that the user can mend ends it with one line."""
    # Collections while torch loads and at exit would be over a quarter of a short command's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        yield
    except (InputError, RecordError, OSError) as error:
        print(f"phasescout: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, InputError) else EXIT_CODES["halted"])
    except (KeyboardInterrupt, RuntimeError) as error:
        # Python 3.11 wraps a Ctrl-C that comes while a class is being built, as ophyd's are for much of a start.
        if not any(isinstance(each, KeyboardInterrupt) for each in (error, error.__cause__)):
            raise
        sys.exit(_INTERRUPTED)
