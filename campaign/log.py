"""The campaign's log: one line an event, written at once, for `tail -f` and `grep`."""

import json
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

logger = logging.getLogger("phasescout")

_LONGEST_VALUE = 400


def log(event: str, /, *, level: int = logging.INFO, **fields: object) -> None:
    """Log `event key=value ...`, leaving out the fields that are None."""
    logger.log(level, "%s", line(event, fields.items()))


def line(event: str, fields: Iterable[tuple[str, object]]) -> str:
    return " ".join([event, *(f"{_word(key)}={_word(value)}" for key, value in fields if value is not None)])


def _word(value: object) -> str:
    """A value as one word: quoted and escaped where it could pass for another field, or another line."""
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    if len(text) > _LONGEST_VALUE:
        text = text[:_LONGEST_VALUE] + "..."
    if text.isprintable() and re.fullmatch(r'[^\s="]+', text):
        return text
    return json.dumps(text, ensure_ascii=not text.isprintable())


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created).astimezone().isoformat(timespec="seconds")
        return f"{time} {record.levelname} {record.getMessage()}"


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    handler = logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(_Formatter())
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        # On a full disk the last lines cannot be flushed, and that must not hide why the campaign ended.
        with suppress(OSError):
            handler.close()
