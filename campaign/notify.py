"""Telling a person that a campaign needs them."""

import logging
from collections.abc import Callable
from threading import Thread

from phasescout.campaign.importing import import_object
from phasescout.campaign.log import log
from phasescout.campaign.settings.campaign import Settings


def notifier(settings: Settings) -> Callable[[str, str], None]:
    """The user's `notify(ending, message)`, made safe to call: it can neither hold up nor break a campaign."""
    if settings.safety.notify is None or (settings.simulated and settings.instrument.names_devices):
        return lambda ending, reason: None
    hook = import_object(settings.safety.notify)

    def call(ending: str, reason: str) -> None:
        try:
            hook(ending, f"{settings.name}: {reason}")
        except Exception as error:
            # Only the type: the text of a failed web request often holds its token.
            log("notify_failed", level=logging.ERROR, error=type(error).__name__)

    return lambda ending, reason: Thread(target=call, args=(ending, reason), name="notify").start()
