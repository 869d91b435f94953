"""Checking each machine that will work, before anything large is downloaded."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from dreamreel.cluster.connect import capacity, local_gpu_ids, machines, on_cluster, open_shared
from dreamreel.cluster.places import Machine, Place
from reelkit.errors import HardwareError, InputError, WorkError
from reelkit.hardware import GB, Device, Gpu, host_memory_bytes, probe_gpu
from reelkit.parallel import prefetch_map
from reelkit.progress import log
from reelkit.storage.cache import keep_compiled_kernels
from reelkit.storage.store import Store

FIRST_ANSWER_SECONDS = 900.0
STRAGGLER_SECONDS = 120.0  # after the first machine has passed
HOST_BYTES_PER_GPU = 2 * GB  # for a worker's libraries, frames and the weights on their way to the GPU


@dataclass(frozen=True)
class Needs:
    """What each working machine must offer. The functions run on that machine, and raise an error that says why not."""

    on_gpus: bool
    checks: Sequence[Callable[[], object]] = ()
    memory_bytes: Callable[[], int] = int  # of one worker, on the device that computes
    probe_gpu: Callable[[str], Gpu] = probe_gpu


@dataclass
class Findings:
    problems: dict[Place, str] = field(default_factory=dict)
    working: list[Place] = field(default_factory=list)
    memory_bytes: int = 0
    has_exclusive_gpus: bool = False


def use_gpus(device: Device, needs_gpu: bool, on_cpu: str = "") -> bool:
    """Return whether to work on GPUs. A model that needs one runs on a CPU only if asked; `on_cpu` says how slowly."""
    has_gpus = capacity()[0] > 0
    if device == "auto" and not has_gpus and needs_gpu:
        raise InputError(
            "this model needs a GPU, and Ray sees none\n  run this where there is one; on a cluster that adds GPUs on "
            f"demand set device=cuda; or set device=cpu, and expect {on_cpu}"
        )
    if device == "cuda" and not has_gpus and not on_cluster():
        raise InputError("device=cuda, but this machine has no GPU")
    return device == "cuda" or (device == "auto" and has_gpus)


def check_machines(needs: Needs, out: Store) -> Findings:
    """Return the places that cannot work, and those that can. Raises InputError if none can."""
    candidates = [machine for machine in machines() if (machine.gpus if needs.on_gpus else machine.cpus)]
    with out.probe() as key:
        if on_cluster():
            shared = partial(_require_shared, out.location, key)
            found = _on_each(candidates, replace(needs, checks=[shared, *needs.checks]))
        else:
            found = [check_machine(machine, needs) for machine in candidates]
    findings = Findings(
        problems={place: why for one in found for place, why in one.problems.items()},
        working=[place for one in found for place in one.working],
        memory_bytes=max((one.memory_bytes for one in found), default=0),
        has_exclusive_gpus=any(one.has_exclusive_gpus for one in found),
    )
    if findings.problems and not findings.working:
        raise InputError(describe_problems(findings.problems))
    return findings


def describe_problems(problems: dict[Place, str]) -> str:
    """One paragraph for each distinct problem, with the places that have it."""
    places = defaultdict(list)
    for place, why in problems.items():
        places[why].append(str(place))
    return "\n".join(f"on {', '.join(names)}: {why}" for why, names in places.items())


def check_machine(machine: Machine, needs: Needs) -> Findings:
    """Runs on that machine. Every check is made, so that one message has all that must be done."""
    keep_compiled_kernels()
    findings = Findings()
    problems = []
    for check in needs.checks:
        try:
            check()
        except (InputError, WorkError) as error:
            problems.append(str(error))
    try:
        findings.memory_bytes = 0 if problems else needs.memory_bytes()
        _require_host_memory(machine.gpus * HOST_BYTES_PER_GPU if needs.on_gpus else findings.memory_bytes)
    except (InputError, WorkError) as error:
        problems.append(str(error))

    if problems:
        findings.problems[machine.place] = "\n".join(dict.fromkeys(problems))
    places = [replace(machine.place, gpu=gpu) for gpu in _gpu_ids(machine)] if needs.on_gpus else []
    for place, found in zip(
        places, prefetch_map(partial(_check_gpu, needs, findings.memory_bytes), places), strict=True
    ):
        if isinstance(found, str):
            findings.problems[place] = found
        else:
            findings.has_exclusive_gpus |= found.is_exclusive
    if not problems:
        findings.working = [place for place in places or [machine.place] if place not in findings.problems]
    return findings


def _gpu_ids(machine: Machine) -> list[str]:
    """As Ray numbers them for its actors."""
    visible = local_gpu_ids() if "CUDA_VISIBLE_DEVICES" in os.environ else []
    return visible[: machine.gpus] or [str(number) for number in range(machine.gpus)]


def _check_gpu(needs: Needs, needed_bytes: int, place: Place) -> Gpu | str:
    assert place.gpu is not None
    try:
        gpu = needs.probe_gpu(place.gpu)
    except HardwareError as error:
        return str(error)
    if gpu.total_bytes < needed_bytes:
        return (
            f"the {gpu.name} has {gpu.total_bytes / GB:.0f} GB, and this needs at least {needed_bytes / GB:.0f} GB\n"
            "  use a larger GPU, a smaller model, or a smaller size or batch"
        )
    return gpu


def _require_host_memory(needed_bytes: float) -> None:
    if (available := host_memory_bytes()) < needed_bytes:
        raise HardwareError(
            f"it has {available / GB:.1f} GB of memory, and this needs at least {needed_bytes / GB:.1f} GB\n"
            "  use a machine with more, or raise the limit of its container or Slurm job"
        )


def _require_shared(location: str, key: str) -> None:
    """It must read what the driver writes to the store, and write there itself."""
    with open_shared(location, key).probe():
        pass


def _on_each(candidates: list[Machine], needs: Needs) -> list[Findings]:
    """A machine that does not answer in time is left to the pool, which deals with workers that hang."""
    import ray
    from ray.exceptions import RayError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    waiting = {}
    for machine in candidates:
        there = NodeAffinitySchedulingStrategy(machine.place.node, soft=False)
        task = ray.remote(check_machine).options(num_cpus=0, max_retries=0, scheduling_strategy=there)
        waiting[task.remote(machine, needs)] = machine.place

    found = []
    deadline = time.monotonic() + FIRST_ANSWER_SECONDS
    while waiting and (arrived := ray.wait(list(waiting), timeout=max(0, deadline - time.monotonic()))[0]):
        place = waiting.pop(arrived[0])
        try:
            found.append(ray.get(arrived[0]))
        except RayError as error:
            last_line = str(error).strip().rpartition("\n")[2]
            advice = "the same version of dreamreel must be installed on every machine"
            found.append(Findings(problems={place: f"it could not be checked: {last_line}\n  {advice}"}))
        if found[-1].working:
            deadline = min(deadline, time.monotonic() + STRAGGLER_SECONDS)
    for reference, place in waiting.items():
        ray.cancel(reference, force=True)
        log.warning(f"{place} did not answer its checks in time")
    return found
