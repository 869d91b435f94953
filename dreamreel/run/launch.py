"""Running the training loop in several processes. Ray Train makes the group; the loop knows only torch.distributed."""

import uuid
from collections.abc import Callable
from typing import Any

from dreamreel.run.cluster import capacity, connected, require_shared
from reelkit.errors import InputError, WorkError
from reelkit.store import Store


def launch(work: Callable[[], None], workers: int, out: Store) -> None:
    with connected():
        from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
        from ray.train.torch import TorchTrainer

        gpus, cpus = capacity()
        if workers > (gpus or cpus):
            raise InputError(f"workers={workers}, but the cluster has {gpus} GPUs and {cpus} CPUs")
        require_shared(out)
        trainer: Any = TorchTrainer(
            lambda: work(),
            scaling_config=ScalingConfig(num_workers=workers, use_gpu=gpus > 0),
            run_config=RunConfig(
                name=uuid.uuid4().hex,  # our checkpoints resume a run; under a name it knows, Ray Train would too
                storage_path=out.where("checkpoints/ray"),
                failure_config=FailureConfig(max_failures=2),
            ),
        )
        try:
            trainer.fit()
        except TrainingFailedError as error:
            last = str(error).strip().splitlines()[-1]
            raise WorkError(f"training failed: {last}\n  the same command goes on from the last checkpoint") from None
