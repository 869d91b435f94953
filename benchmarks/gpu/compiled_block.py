"""The block that a model compiles at load must really run compiled, and give what the eager block gives."""

from collections.abc import Iterator
from functools import partial
from unittest.mock import patch

import torch

from benchmarks.gpu import Figures, require
from benchmarks.gpu.instruments import clock, counting_eager_blocks, relative_error, timed
from benchmarks.gpu.workload import PROMPT, workload_for
from gen.cosmos.model import from_pipeline

MAX_DIFFERENCE = 0.05  # relative; fused kernels round differently, and bf16 is about 0.02 from fp32 after 28 blocks
ROUNDS = 2


@torch.no_grad()
def check(device: torch.device) -> Iterator[Figures]:
    workload = workload_for(device)
    yield workload.figures()
    pipeline = workload.pipeline("predict2", device)
    inputs = workload.network_inputs(device)

    with counting_eager_blocks() as eager_blocks:
        started = clock(device)
        model = from_pipeline(workload.card("predict2"), pipeline, "exact", [PROMPT], device)
        if device.type != "cuda":  # on a GPU, loading has done this
            # The same graphs, without a minute of building C++ kernels that the product never uses.
            with patch.object(torch, "compile", partial(torch.compile, backend="aot_eager")):
                model.compile(unguided_too=False)
        yield {"load_and_compile_seconds": clock(device) - started}

        text_kv = model.network.cache_text_kv(torch.cat([model.prompt_embeds[PROMPT], model.negative_embeds]))
        forward = partial(model.network, *inputs, text_kv)
        with torch.compiler.set_stance("fail_on_recompile"):  # loading must have left nothing to compile
            compiled = forward()
            compiled_seconds = min(timed(forward, device) for _ in range(ROUNDS))
        yield {"eager_blocks": eager_blocks.count}
        require(eager_blocks.count == 0, "the block was not compiled: it fell back to eager")

    with torch.compiler.set_stance("force_eager"):
        difference = relative_error(compiled, forward())
        eager_seconds = min(timed(forward, device) for _ in range(ROUNDS))
    yield {"difference": difference, "compiled_seconds": compiled_seconds, "eager_seconds": eager_seconds}
    require(difference <= MAX_DIFFERENCE, f"the compiled network differs from the eager one by {difference:.3g}")
