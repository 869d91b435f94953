"""When a run is not worth going on with, and how to say why."""

from collections import Counter
from collections.abc import Mapping, Sequence

from dreamreel.run.rollout import RAISE_CHUNKS, UNFINISHED, RolloutState
from gen.guardrail import BLOCKED_PROMPT
from reelkit.errors import WorkError
from reelkit.gates import gate_of

FIRST_ENTRIES = 12  # if most of these are rejected or fail, the rest would only waste GPU time


def halt_if_hopeless(stories: Sequence[RolloutState], limits: Mapping[str, float]) -> None:
    first = stories[:FIRST_ENTRIES]
    bad = [story for story in first if story.outcome in ("failed", "rejected") and story.reason != BLOCKED_PROMPT]
    if len(stories) > FIRST_ENTRIES and len(bad) > FIRST_ENTRIES / 2:
        raise WorkError(
            f"halted after {len(bad)} of the first {len(first)} entries came to nothing: {main_cause(bad, limits)}"
        )


def main_cause(stories: Sequence[RolloutState], limits: Mapping[str, float]) -> str:
    """Why most of these entries gave no episode, and what to do."""
    reason, count = Counter(story.reason or "" for story in stories).most_common(1)[0]
    example = next(story for story in stories if story.reason == reason)
    share = f"{count} of {len(stories)} entries"
    if reason == UNFINISHED:
        return f"{share} were rejected as `{UNFINISHED}`\n  {RAISE_CHUNKS}"
    if reason not in limits:
        return f"{share} {'failed' if example.outcome == 'failed' else 'were rejected'}: {reason}"
    value = example.attempts[-1].record.measures[reason]
    return (
        f"the gate `{gate_of(reason)}` rejected {share} ({reason} was {value:.3g}, and real episodes allow "
        f"{limits[reason]:.3g})\n  if the rollouts look right all the same, raise tolerance= or set gates=false; "
        "neither generates anything again"
    )
