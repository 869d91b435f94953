"""Stable hashes, which name results and derive seeds."""

import hashlib

from reelkit.serialization import to_json


def digest(*parts: object) -> str:
    """Return a hash of bytes and JSON values, as sixteen hex digits that are the same on every machine."""
    total = hashlib.sha256()
    for part in parts:
        total.update(hashlib.sha256(part if isinstance(part, bytes) else to_json(part)).digest())
    return total.hexdigest()[:16]


def seed_from(*parts: object) -> int:
    """Return a random seed that depends only on `parts`. It is under 2**52, so any JSON reader keeps it exact."""
    return int(digest(*parts)[:13], 16)
