import atexit
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parents[1]
CACHE = Path(tempfile.mkdtemp(prefix="test-cache-"))
atexit.register(shutil.rmtree, CACHE, ignore_errors=True)

# Before anything imports Ray, boto3 or the Hub's client: no test may reach past 127.0.0.1 or use real credentials.
for name in [name for name in os.environ if name.startswith(("AWS_", "RAY_")) or name == "HF_TOKEN"]:
    del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_ACCESS_KEY_ID="test-key",
    AWS_SECRET_ACCESS_KEY="planted-secret-7f3a91",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="off",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    OMP_NUM_THREADS="1",
    HF_HOME=str(CACHE / "huggingface"),
    HF_HUB_CACHE=str(CACHE / "hub"),
    XDG_CACHE_HOME=str(CACHE),
    PYTHONPATH=str(ROOT),
)
settings.register_profile("quick", max_examples=20, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def lacking():
    """Skips a test for want of something; in CI, where everything is installed, fails it."""
    return pytest.fail if os.environ.get("DREAMREEL_NO_SKIPS") else pytest.skip


@pytest.fixture(scope="session")
def public_data(lacking):
    folder = Path(os.environ.get("DREAMREEL_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        lacking("needs public datasets, which are not part of this repository")
    return folder


@pytest.fixture(scope="session")
def real(tmp_path_factory):
    """Four sandbox episodes."""
    from dreamreel.sandbox import BUILT_IN_LAYOUTS
    from dreamreel.sandbox.record import record

    return record(tmp_path_factory.mktemp("sandbox") / "real", 4, BUILT_IN_LAYOUTS)


@pytest.fixture(scope="session")
def guardrail_weights():
    """Stand-in weights in the Hub's cache, for NVIDIA's real guardrail package."""
    from tests.support.random_guardrail import write_guardrail

    write_guardrail(CACHE / "hub")
    return CACHE / "hub"


@pytest.fixture
def cli(capsys):
    """Runs a command in this process: its exit code, stdout and stderr."""
    from dreamreel.cli import main

    def call(*words):
        with pytest.raises(SystemExit) as ended:
            main([str(word) for word in words])
        return ended.value.code or 0, *capsys.readouterr()

    return call


@pytest.fixture
def inline(monkeypatch):
    """Runs do their jobs in this process, through the real pool and workers. Gives the list of jobs done."""
    from tests.support.simulated_ray import SimulatedRay

    return SimulatedRay(monkeypatch).jobs
