"""When a run is not worth going on with, and how to say why."""

from collections import Counter
from collections.abc import Collection, Sequence

from dreamreel.run.rollout_state import RAISE_CHUNKS, UNFINISHED, RolloutState
from dreamreel.run.rules import Rules
from dreamreel.simulators.verdicts import TASK_FAILED
from gen.guardrail import BLOCKED_PROMPT
from reelkit.errors import WorkError
from reelkit.gates import gate_of
from reelkit.text import cell

FIRST_ENTRIES = 12  # if most of these are rejected or fail, the rest would only waste GPU time
MAX_LISTED_PROMPTS = 10


def halt_if_hopeless(states: Sequence[RolloutState], rules: Rules) -> None:
    """Raise WorkError if more than half of the first entries have come to nothing, and more are to follow."""
    first = states[:FIRST_ENTRIES]
    tried = [state for state in first if state.reason != BLOCKED_PROMPT and not state.entry.unusable]
    bad = [state for state in tried if state.outcome in ("failed", "rejected")]
    if len(states) > FIRST_ENTRIES and len(bad) > FIRST_ENTRIES / 2:
        raise WorkError(
            f"halted after {len(bad)} of the first {len(first)} entries came to nothing: {main_cause(bad, rules)}"
        )


def main_cause(states: Sequence[RolloutState], rules: Rules) -> str:
    """Return why most of these entries gave no episode, and what to do."""
    reason, count = Counter(state.reason or "" for state in states).most_common(1)[0]
    example = next(state for state in states if state.reason == reason)
    share = f"{count} of {len(states)} entries"
    if reason == UNFINISHED:
        return f"{share} were rejected as `{UNFINISHED}`\n  {RAISE_CHUNKS}"
    if reason == TASK_FAILED:
        return (
            f"{share} failed their task in the simulator each time\n"
            "  if their video fails it too, improve the world model, and otherwise the IDM; retries= allows more tries"
        )
    if reason not in rules.thresholds:
        return f"{share} {'failed' if example.outcome == 'failed' else 'were rejected'}: {reason}"
    gate = gate_of(reason)
    value = example.attempts[-1].metrics[reason]
    return (
        f"the gate `{gate}` rejected {share} ({reason} was {value:.3g}, and real episodes allow "
        f"{rules.thresholds[reason]:.3g})\n  {rules.gates[gate].sentence}\n"
        "  if the rollouts look right all the same, raise tolerance= or set gates=false; "
        "neither generates anything again"
    )


def describe_blocked(blocked: Collection[str], prompts: Collection[str]) -> str:
    """Return a message that lists the prompts which the guardrail has blocked."""
    listed = "".join(f"\n  {cell(prompt)}" for prompt in sorted(blocked)[:MAX_LISTED_PROMPTS])
    return (
        f"the guardrail blocks {len(blocked)} of the {len(prompts)} prompts:{listed}\n"
        "  it blocks brand names too; a batch file can give an entry another instruction"
    )
