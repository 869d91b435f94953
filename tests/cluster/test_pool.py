"""One worker's trouble costs one worker. The real pool and scheduler, on a simulated cluster."""

from collections import Counter
from dataclasses import dataclass

import pytest
import torch

from dreamreel.cluster.actor import ActorSpec
from dreamreel.cluster.incidents import Incidents
from dreamreel.cluster.pool import Pool
from dreamreel.cluster.scheduler import schedule
from reelkit.errors import InputError, WorkError
from reelkit.storage.folder import Folder
from reelkit.storage.store import StoreError
from tests.support.simulated_ray import Died, Hangs, SimulatedRay

CHUNK_SECONDS = 60
FAULTS = {
    "a CUDA error": torch.AcceleratorError("CUDA error: an illegal memory access was encountered"),
    "any other error": ValueError("nonsense"),
    "out of memory": torch.OutOfMemoryError("CUDA out of memory"),
    "a lost folder": StoreError("cannot read: Stale file handle"),
    "death": Died(),
    "a hang": Hangs(),
}


@dataclass(frozen=True)
class Chunk:
    key: str
    entry: int


@dataclass(frozen=True)
class Quick(Chunk):
    pass


@dataclass
class Outcome:
    failed: dict
    seconds: float
    set_aside: list
    starts: Counter
    tracebacks: list


@pytest.fixture
def simulate(monkeypatch, tmp_path):
    def run(
        in_job=lambda cluster, job: None,
        at_start=lambda cluster: None,
        *,
        gpus=(8,),
        entries=120,
        chunks=2,
        deadline=None,
        workers=None,
        seconds=lambda job: CHUNK_SECONDS if job else 30,
        first_kind=Chunk,
    ):
        """Each function returns the fault that happens, if any."""
        cluster = SimulatedRay(monkeypatch, gpus, cpus=3, seconds=seconds)
        done, starts = set(), Counter()

        class Worker:
            def __init__(self, device):
                starts[str(cluster.current.where)] += 1
                if fault := at_start(cluster):
                    raise fault.with_traceback(None)

            def run(self, job, key):
                if fault := in_job(cluster, job):
                    raise fault.with_traceback(None)

        def next_job(entry):
            jobs = [(Chunk if n else first_kind)(f"{entry}-{n}", entry) for n in range(chunks)]
            return next(((job, job.key) for job in jobs if job.key not in done), None)

        def on_result(entry, result):
            if not result.failure:
                done.add(result.key)
            return result.failure.cause if result.is_final else None

        store = Folder(tmp_path / str(len(list(tmp_path.iterdir()))))
        incidents = Incidents(store)
        asks = {"gpus": 0.6} if sum(gpus) else {"cpus": 1}
        with Pool(incidents, deadline) as pool:
            pool.add(
                [ActorSpec("generator", Worker, (Chunk, Quick), lambda has: workers or has.gpus or has.cpus, **asks)]
            )
            ended = list(filter(None, schedule(range(entries), next_job, on_result, pool)))
        assert sorted(one.item for one in ended) == list(range(entries))
        failed = {one.item: one.error for one in ended if one.error}
        tracebacks = [incidents.errors.read(key).decode() for key in incidents.errors.sizes()]
        return Outcome(failed, cluster.now, incidents.set_aside_places(), starts, tracebacks)

    return run


def on_gpu(gpu, fault, after=0):
    return lambda cluster, *_: cluster.current.where.gpu == gpu and cluster.now >= after and fault


@pytest.mark.parametrize("after", [0, 300])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_gpu_is_set_aside_and_named_and_no_entry_pays_for_it(simulate, fault, after):
    outcome = simulate(on_gpu("3", FAULTS[fault], after), deadline=200)
    assert outcome.failed == {}
    assert [place.partition(":")[0] for place in outcome.set_aside] == ["GPU 3 of host-0"]
    assert outcome.starts.pop("GPU 3 of host-0") <= 1 + 3 and set(outcome.starts.values()) == {1}
    assert outcome.seconds < 120 * 2 * CHUNK_SECONDS / 7 + 5 * CHUNK_SECONDS


@pytest.mark.parametrize("fault", [*FAULTS.values(), InputError("the workers do not see the folder")], ids=repr)
def test_a_gpu_on_which_no_worker_starts_is_set_aside(simulate, fault):
    outcome = simulate(at_start=on_gpu("0", fault), deadline=100)
    assert outcome.failed == {} and len(outcome.set_aside) == 1 and outcome.starts["GPU 0 of host-0"] == 3


@pytest.mark.parametrize("gpus", [(0,), (1,), (3,)])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_that_lasts_as_long_as_its_process_costs_only_that_process(simulate, fault, gpus):
    broken = []

    def sticky(cluster, job):
        broken.append(cluster.current) if job.entry == 5 and not broken else None
        return cluster.current in broken and FAULTS[fault]

    outcome = simulate(sticky, gpus=gpus, entries=20)
    assert (outcome.failed, outcome.set_aside) == ({}, [])
    assert outcome.starts.total() == (gpus[0] or 3) + 1


def test_the_traceback_is_kept(simulate):
    outcome = simulate(on_gpu("1", ValueError("nonsense")), gpus=(2,), entries=4)
    assert "GPU 1 of host-0" in outcome.tracebacks[0] and "raise fault" in outcome.tracebacks[0]


@pytest.mark.parametrize("gpus", [(0,), (1,), (4,)])
@pytest.mark.parametrize("fault", ["any other error", "out of memory", "death", "a hang"])
def test_entries_that_fail_everywhere_fail_alone_and_cost_no_gpu(simulate, fault, gpus):
    cursed = {0, 7, 8, 9, 10, 39}
    outcome = simulate(lambda _, job: job.entry in cursed and FAULTS[fault], gpus=gpus, entries=40)
    assert outcome.failed.keys() == cursed and outcome.set_aside == []


@pytest.mark.parametrize("gpus", [(0,), (1,), (8,), (8,) * 8])
@pytest.mark.parametrize("after", [0, 400])
@pytest.mark.parametrize("fault", ["a CUDA error", "any other error"])
def test_failures_on_every_worker_halt_the_run_with_the_cause(simulate, fault, after, gpus):
    tried = []

    def everywhere(cluster, job):
        if cluster.now >= after:
            tried.append(job)
            return FAULTS[fault]

    with pytest.raises(WorkError, match=rf"(?s)halted.*{FAULTS[fault]}.*tracebacks are in"):
        simulate(everywhere, gpus=gpus, entries=1440)
    assert len(tried) <= 25 * max(3, sum(gpus))


def test_so_do_new_jobs_that_all_fail_on_workers_that_are_well(simulate):
    with pytest.raises(WorkError, match=r"halted, because 12 jobs in a row .* nonsense"):
        simulate(lambda _, job: job.entry >= 30 and ValueError("nonsense"), entries=1440)


def test_bad_input_at_every_start_stays_bad_input(simulate):
    with pytest.raises(InputError, match="not a whole checkpoint"):
        simulate(at_start=lambda _: InputError("x.pt is not a whole checkpoint"))


def test_a_broken_machine_costs_only_its_own_gpus_or_cpus(simulate):
    def on_first_machine(cluster, *_):
        return cluster.current.where.host == "host-0" and StoreError("Stale file handle")

    assert len(simulate(on_first_machine, gpus=(8, 2)).set_aside) == 8
    assert len(simulate(at_start=on_first_machine, gpus=(8, 2), workers=1, entries=4).set_aside) == 8
    outcome = simulate(on_first_machine, gpus=(0, 0))
    assert outcome.failed == {} and outcome.set_aside[0].startswith("the machine host-0: ")


def test_a_machine_with_room_for_fewer_workers_goes_on_with_fewer(simulate):
    def third_worker(cluster):
        return sum(hasattr(actor.real, "worker") for actor in cluster.actors) >= 2 and MemoryError()

    outcome = simulate(at_start=third_worker, gpus=(0,))
    assert (outcome.failed, outcome.set_aside, outcome.starts.total()) == ({}, [], 2 + 3)


@pytest.mark.parametrize(("chunk_seconds", "starts"), [(1036, 1), (5000, 2)])
def test_slow_chunks_are_not_held_to_the_deadline_of_quick_jobs(simulate, chunk_seconds, starts):
    def seconds(job):
        return chunk_seconds if type(job) is Chunk else 2

    outcome = simulate(gpus=(1,), entries=4, chunks=3, seconds=seconds, first_kind=Quick)
    assert outcome.failed == {} and outcome.starts.total() == starts


def test_a_download_that_takes_longer_than_the_deadline_ends_at_last(simulate):
    outcome = simulate(gpus=(1,), entries=2, deadline=120, seconds=lambda job: 60 if job else 1800)
    assert (outcome.failed, outcome.set_aside) == ({}, [])
