"""Rollouts in this process, for a notebook: the same chain loop and workers as a run, with no Ray and no `out`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from dreamreel.cluster.preflight import use_gpus
from dreamreel.config import RunConfig
from dreamreel.run.calibration import calibrated_rules
from dreamreel.run.entries import Entry
from dreamreel.run.export import labelled_episode, origin_of
from dreamreel.run.halting import main_cause
from dreamreel.run.inputs import run_inputs, start_file
from dreamreel.run.jobs import Job, LabelVideo
from dreamreel.run.media import load_videos
from dreamreel.run.plan import make_plan
from dreamreel.run.record_index import Pending, RecordIndex
from dreamreel.run.rollout import rollout
from dreamreel.run.rollout_state import RolloutState
from dreamreel.run.workers.factories import generator_factory, labeller_factory
from dreamreel.run.workers.generator import LoadModel
from gen.families import family_of
from gen.guardrail import blocked_prompts
from gen.load import load_model
from reelkit.episode import Episode
from reelkit.errors import InputError, WorkError
from reelkit.storage.memory import MemoryStore

T = TypeVar("T")


class LocalRun:
    """Loads the world model and the IDM once, calibrates the gates, and then makes rollouts one at a time.

    It keeps each chunk in memory as compressed video. For more than a few hundred rollouts, use a run.
    """

    def __init__(self, config: RunConfig, load: LoadModel = load_model) -> None:
        """The settings `out`, `entries`, `start`, `workers`, `deadline` and `waive` have no effect here."""
        if not config.reaches("label"):
            raise InputError(f"a LocalRun labels its rollouts, so it does not take until={config.until}")
        if config.simulator:
            raise InputError("a LocalRun does not verify its rollouts, so it does not take `simulator`: use a run")
        self.plan = make_plan(replace(config, entries=1), MemoryStore())
        family = family_of(self.plan.card)
        device = "cuda" if use_gpus(config.device, family.needs_gpu, "hours for each chunk") else "cpu"
        prompts = self._prompts()
        self.blocked_prompts = blocked_prompts(prompts, device) if family.has_guardrail else []
        allowed = [prompt for prompt in prompts if prompt not in self.blocked_prompts]

        store = self.plan.store
        self.generator = generator_factory(self.plan, allowed, load)(store, device)
        self.labeller = labeller_factory(self.plan)(store, device)
        self.inputs = run_inputs(self.plan)
        self.records = RecordIndex(store)
        self.rules = self._to_the_end(lambda: calibrated_rules(self.plan.manifest, self.records))

    def rollout(self, episode: int, start_frame: int = 0, seed: int = 0) -> Episode:
        """Continue a real episode from one of its frames. Raises WorkError, with the cause, if that is rejected."""
        real = self.plan.dataset.episode(episode)
        if not 0 <= start_frame < len(real):
            raise InputError(f"start_frame={start_frame} must be from 0 to {len(real) - 1} for episode {episode}")
        task = real.tasks[start_frame]
        entry = Entry(task, self.plan.card.prompt(task), seed, episode, start_frame)
        if entry.prompt in self.blocked_prompts:
            raise WorkError(f"the guardrail blocks the prompt: {entry.prompt}")
        self.inputs.makers[self.plan.manifest.start_key(entry)] = partial(start_file, self.plan, entry)

        state = self._to_the_end(lambda: self._follow(entry))
        if state.labels is None:
            raise WorkError(main_cause([state], self.rules))
        origin = origin_of(self.plan.dataset, self.plan.manifest, None, state)
        videos = load_videos(self.plan.store, state.labels.media.videos)
        return labelled_episode(self.plan.store, state.labels.media.rows, task, origin, videos)

    def _prompts(self) -> list[str]:
        """A model is told all of its prompts when it loads. A miniature knows only the tasks that it was trained on."""
        card = self.plan.card
        tasks = {task for episode in self.plan.dataset.episodes for task in episode.frame_tasks or [episode.task]}
        return [card.prompt(task) for task in sorted(tasks) if card.prompts is None or task in card.prompts]

    def _follow(self, entry: Entry) -> RolloutState:
        state = RolloutState(entry)
        rollout(state, self.records, self.rules)
        return state

    def _to_the_end(self, step: Callable[[], T]) -> T:
        """Return `step()`, after doing each job that it waits for."""
        while True:
            try:
                return step()
            except Pending as pending:
                self._do(pending.job)

    def _do(self, job: Job[Any]) -> None:
        worker = self.labeller if isinstance(job, LabelVideo) else self.generator
        key = self.records.next_key(job)
        self.records.add(key, worker.run(self.inputs.prepare(job), key))
