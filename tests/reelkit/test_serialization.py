import json
from dataclasses import dataclass

import pytest

from reelkit.episode import Origin
from reelkit.errors import InputError
from reelkit.serialization import load_versioned, parse_as, to_json


@dataclass
class Stored:
    count: int
    format: int = 2


def test_an_older_format_is_upgraded():
    def upgrade(stored):
        return {"count": stored["total"]}

    assert load_versioned(Stored, b'{"format": 1, "total": 7}', "a.json", upgrade) == Stored(7)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{"format": 3, "count": 7}', "a.json has format 3, and this dreamreel reads up to 2"),
        (b"[]", "a.json has format None"),
        (b'{"format": 2', "a.json is not valid JSON"),
        (b'{"format": 2, "count": "many"}', "count: .*, not 'many'"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(data, cause):
    with pytest.raises(InputError, match=cause):
        load_versioned(Stored, data, "a.json")


def test_an_origins_scene_keeps_its_stored_key():
    stored = json.loads(to_json(Origin(scene=5)))
    assert stored["layout"] == 5 and "scene" not in stored
    assert parse_as(Origin, {"layout": 5}, "a.json").scene == 5
