"""Training in several processes of a torch.distributed group. Each function also works in a lone process."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, distributed, nn


def rank() -> int:
    """Return this process's number in its group, from 0."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def world_size() -> int:
    """Return how many processes train together."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def barrier() -> None:
    """Wait until every process has reached this call."""
    if distributed.is_initialized():
        distributed.barrier()


def broadcast(tensors: Iterable[Tensor]) -> None:
    """Overwrite these tensors with those of process 0."""
    if not distributed.is_initialized():
        return
    for tensor in tensors:
        contiguous = tensor.detach().contiguous()
        distributed.broadcast(contiguous, src=0)
        tensor.detach().copy_(contiguous)


def average_gradients(parameters: Sequence[nn.Parameter]) -> None:
    """Replace each gradient with its mean over all processes, in a single exchange."""
    if not distributed.is_initialized():
        return
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    joined = torch.cat([gradient.reshape(-1) for gradient in gradients]) / world_size()
    distributed.all_reduce(joined)
    averages = joined.split([gradient.numel() for gradient in gradients])
    for gradient, average in zip(gradients, averages, strict=True):
        gradient.copy_(average.view(gradient.shape))
