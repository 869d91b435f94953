"""Static pages that open from a folder, with no server and no network. Users' text is always escaped."""

import json
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from reelkit.progress import duration
from reelkit.serialization import to_json


def plain(value: object) -> Any:
    """Return a value as the lists, dicts and numbers that a page's script can be given."""
    return json.loads(to_json(value))


def render(template: str, **values: object) -> bytes:
    """Return the HTML of a file in dreamreel/report/templates, filled with `values`."""
    environment = Environment(loader=PackageLoader("dreamreel.report"), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"duration": duration, "plain": plain}
    return environment.get_template(template).render(values).encode()
