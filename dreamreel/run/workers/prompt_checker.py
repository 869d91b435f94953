"""The worker that shows every prompt of a run to the guardrail, before any generator loads."""

import time
from typing import Any

from dreamreel.run.jobs import CheckPrompts, Job
from dreamreel.run.records import PromptVerdict
from dreamreel.run.workers.base import RecordingWorker
from gen.guardrail import blocked_prompts


class PromptChecker(RecordingWorker):
    def do(self, job: Job[Any]) -> PromptVerdict:
        assert isinstance(job, CheckPrompts)
        started = time.monotonic()
        blocked = blocked_prompts(job.prompts, self.device)
        return PromptVerdict(blocked_prompts=blocked, seconds=time.monotonic() - started)
