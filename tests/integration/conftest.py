import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.integration.results import command, result
from tests.support.servers import Minio

BIN = Path(sys.executable).parent


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """A home whose bootstrap file keeps a Ray head from asking the cloud metadata address."""
    folder = tmp_path_factory.mktemp("home")
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"))
        patch.setenv("HOME", str(folder))
        patch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
        yield folder


@pytest.fixture(scope="session")
def minio(tmp_path_factory, lacking, home):
    """A real MinIO on 127.0.0.1, with the bucket `lab`."""
    if not shutil.which("minio"):
        lacking("needs minio on the PATH: conda-forge has it as minio-server")
    server = Minio(tmp_path_factory.mktemp("minio"))
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.port}")
        server.create_bucket("lab")
        yield server
    server.kill()


@pytest.fixture(scope="session")
def undisturbed(real, tmp_path_factory, home):
    out = tmp_path_factory.mktemp("undisturbed")
    subprocess.run(command(real, out, "workers=1"), check=True)
    return result(out)
