"""Running the training loop, here or in several processes. The loop itself knows only torch.distributed."""

import sys
import uuid
from collections.abc import Callable
from typing import Any

from dreamreel.cluster.connect import avoiding, local_gpu_ids, machines, on_cluster
from dreamreel.cluster.preflight import Findings, describe_problems
from reelkit.errors import InputError, WorkError
from reelkit.progress import log
from reelkit.storage.cache import keep_compiled_kernels
from reelkit.storage.store import Store, assume_stores_work

MAX_RESTARTS = 2

Training = Callable[[str], None]  # given a device, such as "cpu" or "cuda:1"


def needs_ray(workers: int) -> bool:
    return workers > 1 or on_cluster()


def launch(train: Training, workers: int, on_gpus: bool, findings: Findings, out: Store) -> None:
    """Ray must be connected if it is needed."""
    if findings.problems:
        log.warning(f"training goes without these places\n{describe_problems(findings.problems)}")
    if needs_ray(workers):
        _launch_group(train, workers, on_gpus, findings, out)
    elif on_gpus:
        train(f"cuda:{local_gpu_ids().index(str(findings.working[0].gpu))}")
    else:
        train("cpu")


def _launch_group(train: Training, workers: int, on_gpus: bool, findings: Findings, out: Store) -> None:
    from ray.train import FailureConfig, RunConfig, TrainingFailedError
    from ray.train.torch import TorchTrainer
    from ray.train.v2.api.config import ScalingConfig

    # Ray Train cannot be kept from one GPU, so it is kept from that GPU's machine.
    avoided = {place.node for place in findings.problems}
    usable = [machine for machine in machines() if machine.place.node not in avoided]
    available = sum(machine.gpus if on_gpus else machine.cpus for machine in usable)
    waits_for_gpus = on_gpus and not findings.working
    if workers > available and not waits_for_gpus:
        raise InputError(
            f"workers={workers}, but the cluster has {available} {'GPUs' if on_gpus else 'CPUs'} that can be used\n"
            "  lower workers; to use the rest of a machine with a faulty GPU, leave that out of CUDA_VISIBLE_DEVICES"
        )
    scaling: Any = ScalingConfig(num_workers=workers, use_gpu=on_gpus, label_selector=avoiding(avoided))
    trainer: Any = TorchTrainer(
        lambda: _in_worker(train),
        scaling_config=scaling,
        run_config=RunConfig(
            name=uuid.uuid4().hex,  # our checkpoints resume a run; under a name it knows, Ray Train would too
            storage_path=out.where("checkpoints/ray"),
            failure_config=FailureConfig(max_failures=MAX_RESTARTS),
        ),
    )
    try:
        trainer.fit()
    except TrainingFailedError as error:
        out.write("logs/error.txt", str(error).encode())
        last_lines = str(error).strip().rpartition("Error: ")[2]
        raise WorkError(
            f"training failed: {last_lines}\n"
            f"  see {out.where('logs/error.txt')}; the same command goes on from the last checkpoint"
        ) from None


def _in_worker(train: Training) -> None:
    from ray.train.torch import get_device

    keep_compiled_kernels()
    assume_stores_work()
    try:
        train(str(get_device()))
    finally:
        if s3 := sys.modules.get("reelkit.storage.s3"):  # Ray ends a worker without running its exit handlers
            s3.remove_copies()
