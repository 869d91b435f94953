"""The commands in the README, against a real Ray head, a real MinIO and a real installation."""

import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

from dreamreel.locations import find_dataset
from dreamreel.run.status import status
from dreamreel.sandbox import WEIGHTS, recorded
from reelkit.storage.locations import open_store
from tests.conftest import ROOT
from tests.factories import failed_first_attempt
from tests.support.servers import ray_head


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout")
    shutil.copytree(ROOT / "jobs", folder / "jobs")
    return folder


@pytest.fixture(scope="class")
def ray(checkout, home, minio):
    recorded()
    with ray_head(checkout, home) as command:
        yield command


class TestOnAHead:
    def test_the_pilot_is_submitted_as_typed(self, ray, checkout):
        job = ray("job", "submit", "jobs/pilot.py")
        result = status(checkout / "runs/pilot")
        assert job.returncode == 0 and result.complete and result.dataset in job.stdout, job.stdout

    def test_with_a_working_dir_a_relative_out_is_refused(self, ray):
        job = ray("job", "submit", "--working-dir", ".", "--", "python", "jobs/pilot.py", "out=runs/lost")
        assert job.returncode != 0 and "would vanish" in job.stdout

    def test_the_same_pilot_goes_to_s3_and_no_secret_with_it(self, ray, checkout):
        job = ray("job", "submit", "--working-dir", ".", "--", "python", "jobs/pilot.py", "out=s3://lab/pilot")
        assert job.returncode == 0 and status("s3://lab/pilot").complete, job.stdout
        if (checkout / "runs/pilot").exists():
            assert find_dataset("s3://lab/pilot").fingerprint == find_dataset(checkout / "runs/pilot").fingerprint
        store = open_store("s3://lab/pilot")
        seen = [job.stdout.encode(), ray("job", "list").stdout.encode(), *map(store.read, store.sizes())]
        assert not any(os.environ["AWS_SECRET_ACCESS_KEY"].encode() in data for data in seen)

    def test_the_readmes_layout_ships_neither_data_nor_secrets(self, ray, real, tmp_path):
        tracked = subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines()
        for name in tracked:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, tmp_path / name)
        shutil.copytree(real, tmp_path / "data/real")
        shutil.copytree(WEIGHTS / "model", tmp_path / "models/world")
        (tmp_path / ".env").write_text("HF_TOKEN=planted")
        for name in "data/large.bin", "iter_2000.pt":
            with (tmp_path / name).open("wb") as file:
                file.truncate(600 * 2**20)  # more than Ray takes

        def submit(*command):
            return ray("job", "submit", "--working-dir", ".", "--", *command, cwd=tmp_path)

        shipped = set(submit("ls", "-A").stdout.splitlines())
        assert "jobs" in shipped and not {".env", "data", "models", "iter_2000.pt"} & shipped
        pilot = "python", "jobs/pilot.py", f"out={tmp_path}/runs/pilot"
        refused = submit(*pilot, "dataset=data/real", "model=models/world")
        assert refused.returncode != 0 and "name those by absolute paths" in refused.stdout
        job = submit(*pilot, f"dataset={tmp_path}/data/real", f"model={tmp_path}/models/world")
        assert job.returncode == 0 and status(tmp_path / "runs/pilot").complete, job.stdout

    def test_an_idm_is_retrained_by_two_workers(self, ray, real, tmp_path):
        job = ray("job", "submit", "jobs/retrain_idm.py", f"dataset={real}", f"out={tmp_path}", "steps=6", "workers=2")
        assert job.returncode == 0 and "MAE of holding" in job.stdout, job.stdout + job.stderr
        assert {"idm.json", "losses.png", "predictions.png"} <= {path.name for path in tmp_path.iterdir()}


def test_relabelling_and_curation_work_from_s3_to_s3(real, tmp_path, minio, cli):
    bad, batch = failed_first_attempt(real, tmp_path / "first")
    assert cli("convert", bad, "--out", "s3://lab/first")[0] == 0
    label = "idm", "label", "sandbox", "s3://lab/first", "--out", "s3://lab/b1", "--steps-per-frame", "1"
    subprocess.run(["dreamreel", *label, "--real", real, "--batch", batch], check=True)
    assert cli("stitch", "s3://lab/b1", "--real", real, "--out", "s3://lab/b3")[0] == 0
    assert "No faults found" in cli("inspect", "s3://lab/b3")[1]


@pytest.mark.parametrize(("bucket", "secret", "cause"), [("none", None, "NoSuchBucket"), ("lab", "wrong", "Signature")])
def test_a_missing_bucket_or_a_wrong_secret_fails_at_once(minio, cli, monkeypatch, bucket, secret, cause):
    if secret:
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
    code, _, message = cli("run", "pilot", f"out=s3://{bucket}/x")
    assert code == 2 and cause in message


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_pilot(tmp_path, real, source):
    """Only the project is installed afresh. Its dependencies are this environment's, which saves gigabytes."""
    if source == "wheel":
        subprocess.run(
            [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
        )
    package = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    libraries = next((tmp_path / "env/lib").glob("*/site-packages"))
    (libraries / "dependencies.pth").write_text(site.getsitepackages()[0])
    python, env = tmp_path / "env/bin/python", {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    install = "install", "--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed", package
    subprocess.run([python, "-m", "pip", *install], check=True, env=env, cwd=tmp_path)
    where = subprocess.check_output([python, "-c", "import gen; print(gen.__file__)"], env=env, cwd=tmp_path, text=True)
    assert Path(where.strip()).is_relative_to(libraries)
    subprocess.run(
        [tmp_path / "env/bin/dreamreel", "run", "pilot", f"dataset={real}", "workers=1"],
        env=env,
        cwd=tmp_path,
        check=True,
    )
    assert status(tmp_path / "runs/pilot").complete
