"""A campaign's key: one secret in a private file. Whoever can read that file may take part in the campaign."""

import os
from pathlib import Path

import zmq

from phasescout.campaign.errors import InputError


def ensure_key(path: Path) -> bytes:
    """The agent's key, which it makes if there is none."""
    if not path.exists():
        write_privately(path, zmq.curve_keypair()[1])
    return read_key(path)


def read_key(path: Path) -> bytes:
    secret = path.read_bytes().strip()
    try:
        zmq.curve_public(secret)
    except (ValueError, zmq.ZMQError) as error:
        raise InputError(f"{path} is not a queue key. Delete it, and the agent makes a new one.") from error
    return secret


def write_privately(path: Path, content: bytes) -> None:
    partial = path.with_name(f"{path.name}.{os.getpid()}")
    partial.touch(mode=0o600)
    partial.write_bytes(content)
    partial.replace(path)
