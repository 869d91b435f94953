"""Stable hashes, which name results and derive seeds."""

import hashlib

from reelkit.serialization import to_json


def digest(*parts: object) -> str:
    """Sixteen hex digits that are the same on every machine and in every process."""
    total = hashlib.sha256()
    for part in parts:
        total.update(hashlib.sha256(part if isinstance(part, bytes) else to_json(part)).digest())
    return total.hexdigest()[:16]


def seed_from(*parts: object) -> int:
    """Under 2**52, so that it survives any JSON reader."""
    return int(digest(*parts)[:13], 16)
