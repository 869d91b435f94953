"""Machines and their GPUs."""

from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Place:
    """A machine, or one of its GPUs."""

    node: str  # Ray's id for the machine
    host: str = field(compare=False)
    gpu: str | None = None

    @property
    def machine(self) -> "Place":
        return replace(self, gpu=None)

    def __str__(self) -> str:
        return f"the machine {self.host}" if self.gpu is None else f"GPU {self.gpu} of {self.host}"


@dataclass(frozen=True)
class Machine:
    place: Place
    gpus: int
    cpus: int
