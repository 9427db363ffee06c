"""Telling a person that a campaign needs them."""

import atexit
import logging
from collections.abc import Callable
from threading import Thread

from phasescout.campaign.importing import import_object
from phasescout.campaign.log import log
from phasescout.campaign.settings.campaign import Settings

_PATIENCE_SECONDS = 60.0  # at exit, for a hook that hangs


def notifier(settings: Settings) -> Callable[[str, str], None]:
    """The user's `notify(ending, message)`, made safe to call: it can neither hold up nor break a campaign."""
    if settings.safety.notify is None or settings.rehearsal:
        return lambda ending, reason: None
    hook = import_object(settings.safety.notify)

    def call(ending: str, reason: str) -> None:
        try:
            hook(ending, f"{settings.name}: {reason}")
        except Exception as error:
            # Only the type: the text of a failed web request often holds its token.
            log("notify_failed", level=logging.ERROR, error=type(error).__name__)

    def notify(ending: str, reason: str) -> None:
        thread = Thread(target=call, args=(ending, reason), name="notify", daemon=True)
        thread.start()
        atexit.register(thread.join, _PATIENCE_SECONDS)

    return notify
