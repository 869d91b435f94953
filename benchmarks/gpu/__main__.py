"""Run every part, write gpu.json, and exit with 1 if any part failed."""

import os
import sys
from pathlib import Path

from benchmarks.gpu.runner import Part, run_parts

# These add up to 525 s, which leaves room in 9 minutes to end the last part.
# The sampler is last, since it can use both the time that others leave and the graphs that they compile.
PARTS = (
    Part("idm", "benchmarks.gpu.idm_step:check", seconds=40),
    Part("parity_predict2", "benchmarks.gpu.parity:check_predict2", seconds=45),
    Part("parity_predict2.5", "benchmarks.gpu.parity:check_predict2_5", seconds=45),
    Part("decoder", "benchmarks.gpu.decoder:check", seconds=70),
    Part("compile", "benchmarks.gpu.compiled_block:check", seconds=65),
    Part("lora", "benchmarks.gpu.lora_step:check", seconds=110),
    Part("sampler", "benchmarks.gpu.sampler_speed:check", seconds=150),
)

if __name__ == "__main__":
    passed = run_parts(PARTS, Path(os.environ.get("OUT") or "runs", "gpu.json"))
    sys.exit(0 if passed else 1)
