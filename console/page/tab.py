"""One browser tab, as the server knows it during one round of refreshing."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dash import set_props

from phasescout.console.page.watcher import Watcher


@dataclass(frozen=True)
class Choices:
    """What the reader has chosen to look at. `sliders` gives the number of a stop for each free column."""

    plane: int | None
    sliders: dict[int, int]
    follow: bool
    reading: object


@dataclass(frozen=True)
class Tab:
    """`seen` is the record of what the tab shows. The tab keeps it, so the server holds nothing for any tab."""

    watcher: Watcher
    choices: Choices
    seen: dict[str, Any]

    def changed(self, part: str, source: object) -> bool:
        """Say whether a part was made from another source than this, and note this one."""
        digest = hashlib.blake2b(repr((self.watcher.state.uid, source)).encode(), digest_size=8).hexdigest()
        changed, self.seen[part] = self.seen.get(part) != digest, digest
        return changed

    def send(self, component: str | dict[str, Any], source: object, **props: Callable[[], Any]) -> None:
        """Build and send a component's properties, if their source has changed."""
        if self.changed(str(component), source):
            set_props(component, {name: build() for name, build in props.items()})
