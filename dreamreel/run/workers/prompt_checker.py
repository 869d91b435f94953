"""The worker that shows every prompt of a run to the guardrail, before any generator loads."""

import time

from dreamreel.cluster.connect import open_shared
from dreamreel.run.jobs import CheckPrompts, Job
from dreamreel.run.manifest import MANIFEST
from dreamreel.run.records import Record
from gen.guardrail import blocked_prompts
from reelkit.hardware import require_cuda


class PromptChecker:
    def __init__(self, out: str, device: str) -> None:
        if device == "cuda":
            require_cuda()
        self.store = open_shared(out, MANIFEST)
        self.device = device

    def do(self, job: Job) -> Record:
        assert isinstance(job, CheckPrompts)
        started = time.monotonic()
        blocked = blocked_prompts(job.prompts, self.device)
        return Record(blocked_prompts=blocked, seconds=time.monotonic() - started)
