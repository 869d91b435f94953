"""Compiling a function at load, and doing without the compiler where it fails."""

from collections.abc import Callable
from typing import Generic, ParamSpec

import torch
from torch import Tensor

from reelkit.hardware import is_hardware_error
from reelkit.progress import log

P = ParamSpec("P")


class Compilable(Generic[P]):
    """A function that runs eagerly until `compile` has succeeded."""

    def __init__(self, function: Callable[P, Tensor]) -> None:
        self.eager = function
        self.function = function

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        return self.function(*args, **kwargs)

    @property
    def is_compiled(self) -> bool:
        return self.function is not self.eager

    def compile(self, warm_up: Callable[[], object]) -> None:
        """Compile by calling `warm_up`, which must run the function on every shape that it will meet."""
        try:
            self.function = torch.compile(self.eager, dynamic=False)
            warm_up()
        except Exception as error:
            if is_hardware_error(error):
                raise
            self.function = self.eager
            cause = str(error).strip().partition("\n")[0]
            log.warning(f"running without torch.compile, which is slower. It needs gcc and Python's headers: {cause}")
