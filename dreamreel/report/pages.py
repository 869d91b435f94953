"""Static pages that open from a folder, with no server and no network. Users' text is always escaped."""

import json
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from reelkit.progress import duration
from reelkit.serialization import to_json


def plain(value: object) -> Any:
    return json.loads(to_json(value))


def render(template: str, **values: object) -> bytes:
    pages = Environment(loader=PackageLoader("dreamreel.report"), autoescape=True, undefined=StrictUndefined)
    pages.filters |= {"duration": duration, "plain": plain}
    return pages.get_template(template).render(values).encode()
