"""What judges a run's rollouts: its settings, and what calibration has learned from the real episodes."""

from dataclasses import dataclass, field
from functools import cached_property

from dreamreel.run.entries import Entry
from dreamreel.run.extra_gates import built_in_gates
from dreamreel.run.manifest import RunManifest
from gen.stopping import RestDetector, StopRule
from reelkit.gates import GateRule, Metrics, exceeded, gate_of


def gate_rules(manifest: RunManifest) -> dict[str, GateRule]:
    """Return the rule of each gate of a run, by the gate's name."""
    return {gate.name: gate.rule for gate in built_in_gates()} | manifest.extra_gates


@dataclass(frozen=True)
class Rules:
    manifest: RunManifest
    thresholds: dict[str, float] = field(default_factory=dict)  # by metric; empty with gates=false
    rest: RestDetector | None = None
    blocked_prompts: frozenset[str] = frozenset()  # by the guardrail

    @cached_property
    def gates(self) -> dict[str, GateRule]:
        return gate_rules(self.manifest)

    @property
    def verifies(self) -> bool:
        """Whether a simulator judges the labels."""
        return self.manifest.simulator is not None and self.manifest.config.reaches("label")

    def failed_gates(self, metrics: Metrics, looks_done: bool = False) -> list[str]:
        """Return the names of the metrics that are over their thresholds, such as `blur/left`."""
        failed = exceeded(metrics, self.thresholds)
        return [name for name in failed if not (looks_done and self.gates[gate_of(name)].may_fail_when_done)]

    def is_final(self, metric: str) -> bool:
        """Return whether a restart would fail this metric's gate again."""
        return metric in self.thresholds and self.gates[gate_of(metric)].is_final

    def reference_task(self, entry: Entry) -> str:
        """Return the task whose real episodes show how the entry should end. A new instruction may only reword it."""
        return entry.exported_task if entry.exported_task in self.manifest.shortest else entry.task

    def stop_rule(self, entry: Entry) -> StopRule:
        manifest = self.manifest
        task = self.reference_task(entry)
        return StopRule(
            start_step=entry.start_frame,
            steps_per_frame=manifest.steps_per_frame,
            shortest_steps=manifest.shortest.get(task, manifest.shortest_of_all),
            longest_steps=manifest.longest.get(task, manifest.longest_of_all),
            is_known_task=entry.exported_task in manifest.shortest,
            rest=self.rest,
        )
