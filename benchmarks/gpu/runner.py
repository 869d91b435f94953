"""Running each part in a process of its own, against the clock. This process never imports torch."""

import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

PACKAGES = "torch", "triton", "diffusers", "transformers", "peft"
GRACE_SECONDS = 2.0  # for a late part to print its stack, and again for it to end once it is killed
MAX_OUTPUT_CHARACTERS = 12_000


@dataclass(frozen=True)
class Part:
    name: str
    function: str  # module:name
    seconds: float  # reserved for it; it also gets whatever the parts before it left unused


def run_parts(parts: Sequence[Part], report_path: Path) -> bool:
    """Rewrite the report after each part, and return whether all of them passed."""
    started = time.monotonic()
    deadline = started
    results: dict[str, Any] = dict.fromkeys(part.name for part in parts)
    report: dict[str, Any] = {
        "passed": False,
        "seconds": 0.0,
        "versions": _versions(),
        "device": None,
        "parts": results,
    }
    report_path.parent.mkdir(parents=True, exist_ok=True)
    write_json(report_path, report)  # so that an earlier run's report is never taken for this one's
    for part in parts:
        deadline += part.seconds
        result = _run(part, max(deadline - time.monotonic(), GRACE_SECONDS))
        results[part.name] = result
        report["device"] = result.pop("device", report["device"])
        report["passed"] = all(earlier and earlier["passed"] for earlier in results.values())
        report["seconds"] = time.monotonic() - started
        write_json(report_path, report)
        print(f"{part.name}: {'passed' if result['passed'] else 'FAILED'} in {result['seconds']:.0f} s", flush=True)
        if not result["passed"]:
            print(result["traceback"], result["error"], sep="\n", file=sys.stderr, flush=True)
    print(f"device: {report['device']['name'] if report['device'] else 'unknown'}\nreport: {report_path}")
    return bool(report["passed"])


def write_json(path: Path, content: object) -> None:
    """A reader sees the old content or the new, even if this process is killed. NaN and infinity become text."""
    standard = json.loads(json.dumps(content), parse_constant=str)
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(standard, indent=2) + "\n")
    partial.replace(path)


def _versions() -> dict[str, str | None]:
    found = {"python": platform.python_version()} | dict.fromkeys(PACKAGES)
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


def _run(part: Part, limit_seconds: float) -> dict[str, Any]:
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="dreamreel-gpu-", ignore_cleanup_errors=True) as folder:
        result_path = Path(folder, "result.json")
        output_path = Path(folder, "output.txt")
        write_json(result_path, {"figures": {}, "peak_gpu_gb": None})
        command = [sys.executable, "-m", "benchmarks.gpu.child", part.function, str(limit_seconds), str(result_path)]
        exit_code = _exit_code(command, output_path, limit_seconds + GRACE_SECONDS)
        measured = json.loads(result_path.read_text())
        output = output_path.read_text(errors="replace")[-MAX_OUTPUT_CHARACTERS:]

    seconds = time.monotonic() - started
    result = {"passed": exit_code == 0, "seconds": seconds, "limit_seconds": limit_seconds, **measured}
    if exit_code == 0:
        return result
    is_late = seconds >= limit_seconds
    error = f"it passed its limit of {limit_seconds:.0f} s" if is_late else f"it ended with code {exit_code}"
    return result | {"error": error, "traceback": output}


def _exit_code(command: list[str], output_path: Path, timeout_seconds: float) -> int | None:
    """Run a command, and then end all that it started, such as the compiler's workers."""
    variables = os.environ | {"HF_HUB_OFFLINE": "1"}
    with output_path.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=variables, start_new_session=True)
    try:
        with suppress(subprocess.TimeoutExpired):
            process.wait(timeout_seconds)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    with suppress(subprocess.TimeoutExpired):  # a process that is stuck in the GPU's driver cannot be killed
        process.wait(GRACE_SECONDS)
    return process.returncode
