"""The statistics with which batch norms work once training is over."""

from collections.abc import Callable

from torch import nn

BATCH_NORMS = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d


def measure_batch_norms(module: nn.Module, run_batch: Callable[[], object], num_batches: int) -> None:
    """Replace the running statistics of the batch norms that are in training mode with those of some new batches.

    Running statistics lag behind the weights. After a short training they are still near their initial values, and the
    network then gives almost the same output for every input.
    """
    momenta = {norm: norm.momentum for norm in module.modules() if isinstance(norm, BATCH_NORMS) and norm.training}
    if not momenta:
        return
    for norm in momenta:
        norm.reset_running_stats()
        norm.momentum = None  # an even average over the batches
    for _ in range(num_batches):
        run_batch()
    for norm, momentum in momenta.items():
        norm.momentum = momentum
