"""Cutting a message into signed pieces that fit a broker's cap on a payload, and joining them again."""

import hmac
import secrets
import struct

from phasescout.link.messages import MAX_MESSAGE_BYTES

_SIGNATURE_BYTES = 32
_HEADER = struct.Struct("!8sII")  # the message's id, the piece's number, the number of pieces
_MOST_UNFINISHED = 4


def cut(frame: bytes, cap: int, key: bytes) -> list[bytes]:
    room, message = cap - _SIGNATURE_BYTES - _HEADER.size, secrets.token_bytes(8)
    starts = range(0, len(frame), room)
    pieces = (_HEADER.pack(message, n, len(starts)) + frame[start : start + room] for n, start in enumerate(starts))
    return [hmac.digest(key, piece, "sha256") + piece for piece in pieces]


class Joiner:
    """A message that lost a piece is forgotten, and its sender sends all of it again."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._unfinished: dict[bytes, dict[int, bytes]] = {}

    def add(self, signed: bytes) -> bytes | None:
        """The message that this piece completes, if any. A piece that our key did not sign is dropped."""
        signature, piece = signed[:_SIGNATURE_BYTES], signed[_SIGNATURE_BYTES:]
        if not hmac.compare_digest(signature, hmac.digest(self._key, piece, "sha256")):
            return None
        message, number, count = _HEADER.unpack_from(piece)
        parts = self._unfinished.pop(message, {}) | {number: piece[_HEADER.size :]}
        if len(parts) == count:
            return b"".join(parts[n] for n in sorted(parts))
        if sum(map(len, parts.values())) <= MAX_MESSAGE_BYTES:
            self._unfinished[message] = parts
        if len(self._unfinished) > _MOST_UNFINISHED:
            del self._unfinished[next(iter(self._unfinished))]
        return None
