"""The process of one part. It keeps what it has measured so far in a file, which outlasts a crash or a hang."""

import faulthandler
import pkgutil
import sys
from pathlib import Path
from typing import Any

from benchmarks.gpu.runner import write_json


def main(function: str, limit_seconds: float, result_path: Path) -> None:
    faulthandler.enable()
    faulthandler.dump_traceback_later(limit_seconds, exit=True)
    # Importing torch can hang too, so it comes after the time limit is set.
    from benchmarks.gpu.instruments import describe, peak_gpu_gb, working_device

    device = working_device()
    result: dict[str, Any] = {"device": describe(device), "figures": {}, "peak_gpu_gb": None}

    def save() -> None:
        if (peak_gb := peak_gpu_gb(device)) is not None:
            result["peak_gpu_gb"] = max(peak_gb, result["peak_gpu_gb"] or 0)  # a part may reset torch's own peak
        write_json(result_path, result)

    save()
    try:
        for figures in pkgutil.resolve_name(function)(device):
            result["figures"] |= figures
            save()
    finally:
        save()


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), Path(sys.argv[3]))
