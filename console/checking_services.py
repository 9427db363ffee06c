"""The part of `phasescout check` that tries the facility's brokers and Tiled server."""

import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from phasescout.campaign.errors import InputError, describe
from phasescout.campaign.importing import needing_extra
from phasescout.campaign.settings.campaign import Settings
from phasescout.link.keys import ensure_key
from phasescout.link.mailbox import Mailbox
from phasescout.link.source import open_source

PATIENCE_SECONDS = 10.0


def check_services(settings: Settings) -> Iterator[str]:
    """Yield a line for each service that lets us in, and raise `InputError` at the first that does not."""
    queue, catalog = settings.queue, settings.catalog
    if queue.nats is not None:
        with needing_extra("nats"):
            from phasescout.link.nats import NatsTransport

        with TemporaryDirectory() as scratch:
            ensure_key(key_file := Path(scratch, "key"))
            with closing(NatsTransport(queue.nats, "check", key_file)) as transport:
                yield _connected(transport.inbox)
    if queue.documents is not None:
        with closing(open_source(queue.documents, {})) as source:
            yield _connected(source.inbox)
    if catalog.enabled and catalog.url is not None:
        from phasescout.campaign.catalog.clients import remote

        try:
            remote(catalog.url, catalog.api_key_env).context.close()
        except Exception as error:  # Tiled passes on those of its HTTP client.
            raise InputError(f"cannot use the Tiled server {catalog.url}: {describe(error)}") from error
        yield f"{catalog.url} is connected."


def _connected(inbox: Mailbox[Any]) -> str:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (trouble := inbox.trouble) is not None:
        if time.monotonic() > deadline:
            raise InputError(f"cannot use the broker {inbox.broker}: {trouble}.")
        time.sleep(0.05)
    return f"{inbox.broker} is connected."
