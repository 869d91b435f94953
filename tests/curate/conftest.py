import pytest

from dreamreel.locations import find_dataset
from tests.factories import dataset


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """Twelve real episodes of a wandering point, in two tasks."""
    return find_dataset(dataset(tmp_path_factory.mktemp("toy"), [70 + n for n in range(12)]))
