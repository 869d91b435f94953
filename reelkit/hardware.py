"""What this machine has: working GPUs, and memory. Importing this module does not import torch."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from reelkit.errors import HardwareError

Device = Literal["auto", "cpu", "cuda"]
GB = 1e9
PROBE_SECONDS = 240.0  # importing torch from a network file system can take minutes
MIN_DRIVERS = {"12": 525, "13": 580}  # NVIDIA's driver, for each major version of CUDA
_TORCH_DEVICE_ERRORS = "AcceleratorError", "OutOfMemoryError"  # by name, so that torch need not be imported


@dataclass(frozen=True)
class Gpu:
    """A GPU that has passed a test."""

    name: str
    total_bytes: int
    is_exclusive: bool = False  # in NVIDIA's exclusive-process mode, only one process can use it


def require_cuda() -> Gpu:
    """Run one operation on the current GPU in this process, and describe the GPU."""
    import torch

    try:
        ones = torch.ones(64, 64, device="cuda")
        (ones @ ones).sum().item()
        properties = torch.cuda.get_device_properties()
    except (RuntimeError, AssertionError) as error:  # a build of torch without CUDA asserts
        raise HardwareError(f"CUDA does not work: {str(error).splitlines()[0]}\n  {_cuda_advice(error)}") from None
    return Gpu(properties.name, properties.total_memory)


def _cuda_advice(error: Exception) -> str:
    import torch

    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA: install a CUDA build, or set device=cpu"
    if "driver" in str(error).lower() or "no kernel image" in str(error):
        driver = MIN_DRIVERS.get(torch.version.cuda.partition(".")[0], "a recent version")
        return (
            f"this torch is built for CUDA {torch.version.cuda}, and needs NVIDIA driver {driver} or newer: update the "
            "driver, or install a build of torch for the CUDA version that nvidia-smi shows"
        )
    return "see with nvidia-smi whether the GPU is healthy and free, and reset it or restart the machine if it is not"


def run_python(code: str, **variables: str) -> str:
    """Run code in a new process with more environment variables, and return the last line that it prints."""
    try:
        ended = subprocess.run(
            [sys.executable, "-c", code], env=os.environ | variables, capture_output=True, timeout=PROBE_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise HardwareError(f"a test of it did not end in {PROBE_SECONDS:.0f} s") from None
    if ended.returncode:
        last_line = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise HardwareError(last_line or f"a test of it ended with code {ended.returncode}")
    return ended.stdout.decode().strip().rpartition("\n")[2]


def probe_gpu(gpu_id: str) -> Gpu:
    """Like `require_cuda` for any GPU, but in a new process, so that this one holds no memory there afterwards."""
    answer = json.loads(run_python(f"import {__name__}; {__name__}.print_gpu()", CUDA_VISIBLE_DEVICES=gpu_id))
    if "problem" in answer:
        raise HardwareError(answer["problem"])
    return Gpu(answer["name"], answer["total_bytes"], _is_exclusive(gpu_id))


def print_gpu() -> None:
    """Print the result of `require_cuda` as one line of JSON. `probe_gpu` runs this in its new process."""
    try:
        print(json.dumps(vars(require_cuda())))
    except HardwareError as error:
        print(json.dumps({"problem": str(error)}))


def _is_exclusive(gpu_id: str) -> bool:
    if not shutil.which("nvidia-smi"):
        return False
    query = "nvidia-smi", f"--id={gpu_id}", "--query-gpu=compute_mode", "--format=csv,noheader"
    return b"Exclusive" in subprocess.run(query, capture_output=True, timeout=PROBE_SECONDS).stdout


def host_memory_bytes() -> int:
    """Return the machine's memory, or the limit that a container or Slurm has set for this process if that is less."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    with suppress(OSError):
        group = Path(Path("/proc/self/cgroup").read_text().strip().rpartition(":")[2])
        for folder in group, *group.parents:
            with suppress(OSError, ValueError):  # a group without a limit says "max"
                limits.append(int(Path(f"/sys/fs/cgroup{folder}/memory.max").read_text()))
    return min(limits)


def is_hardware_error(error: BaseException) -> bool:
    """Tell whether a process should be given up after this error. After most CUDA errors, every later call fails."""
    if isinstance(error, HardwareError | MemoryError) or type(error).__name__ in _TORCH_DEVICE_ERRORS:
        return True
    return isinstance(error, RuntimeError) and str(error).startswith(("CUDA", "cuDNN", "HIP"))


@contextmanager
def enough_memory(work: str, advice: str) -> Iterator[None]:
    """Turn torch's out-of-memory error into one that says what was being done, and what to change."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if type(error).__name__ == "OutOfMemoryError":
            raise HardwareError(
                f"the GPU has too little free memory for {work}\n"
                f"  {advice}; and see with nvidia-smi whether another process holds memory"
            ) from error
        if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
            raise HardwareError(f"this machine has too little memory for {work}\n  {advice}") from error
        raise
