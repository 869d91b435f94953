"""Origins as they may be published: without local paths and bucket names."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from reelkit.lerobot.layout import Provenance
from reelkit.progress import log
from reelkit.serialization import to_json

_SEPARATOR = re.compile(r"[/\\]")
_BUCKET = re.compile(r'://([^/\\"\s]+)')


def redact(provenance: Provenance, location: str) -> Provenance:
    """Return a copy without `source`, with images by file name, and without batch keys that hold a location."""
    buckets = set(_BUCKET.findall(to_json([location, provenance.origins]).decode()))
    withheld = set()
    origins = []
    for origin in provenance.origins:
        batch = origin.batch or {}
        public = {key: value for key, value in batch.items() if not _names_a_location([key, value], buckets)}
        withheld |= batch.keys() - public.keys()
        start_image = origin.start_image and _SEPARATOR.split(origin.start_image)[-1]
        origins.append(replace(origin, source=None, start_image=start_image, batch=public or None))
    if withheld:
        log.info(f"batch keys are not published where they may name a path or a bucket: {', '.join(sorted(withheld))}")
    return replace(provenance, origins=origins)


def _names_a_location(value: Any, buckets: Collection[str]) -> bool:
    return any(
        _SEPARATOR.search(text) or text.lower().endswith("bucket") or any(bucket in text for bucket in buckets)
        for text in _texts(value)
    )


def _texts(value: Any) -> Iterator[str]:
    """Yield every string in a JSON value, keys included."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _texts([*value, *value.values()])
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
