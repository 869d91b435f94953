"""The result of an audit: its findings, the waivers and failures that go with it, and its stored form."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from reelkit.errors import InputError, WorkError, choices
from reelkit.progress import log
from reelkit.text import text_table

#: The checks that can fail, by the names with which they are waived.
CHECKS = (
    "rate",
    "schema",
    "finite",
    "dead",
    "not constant",
    "gripper",
    "rotation",
    "quantiles",
    "action size",
    "pace",
    "cameras",
    "seam",
)
MAX_LISTED_NAMES = 8


@dataclass(frozen=True)
class Finding:
    """The result of one check."""

    check: str
    verdict: Literal["ok", "note", "waived", "FAIL"]
    detail: str  # it is published with the dataset, so it names no location


@dataclass(frozen=True)
class Row:
    """One state or action dimension in the audited data, beside the real data."""

    vector: str  # "state" or "action"
    name: str
    real: tuple[float, float]  # q01 and q99
    here: tuple[float, float]  # the same in the audited data
    spread: float | None  # standard deviation, here over real
    gain: float | None  # an action's size, over what the state's motion calls for
    problem: str | None
    histograms: tuple[list[float], list[float]]  # shares over the same bins: real, here


@dataclass(frozen=True)
class Audit:
    """All findings about some data. It has passed if none of them is a FAIL."""

    passed: bool
    findings: list[Finding]
    dimensions: list[Row]
    waived: list[str] = field(default_factory=list)  # the checks that were not allowed to fail

    def adding(self, findings: Iterable[Finding]) -> "Audit":
        """Return this audit with more findings, to which its waivers apply as well."""
        judged = []
        for finding in (*self.findings, *findings):
            is_waived = finding.verdict == "FAIL" and finding.check in self.waived
            judged.append(replace(finding, verdict="waived") if is_waived else finding)
        return replace(self, passed=all(finding.verdict != "FAIL" for finding in judged), findings=judged)

    def inheriting(self, stored: Mapping[str, Any] | None, whose: str) -> "Audit":
        """Return this audit with what an input's stored audit failed or waived, unless it has found that again."""
        already_failed = {finding.check for finding in self.findings if finding.verdict in ("FAIL", "waived")}
        return self.adding(
            replace(finding, detail=f"in the stored audit of {whose}: {finding.detail}")
            for finding in stored_findings(stored, "FAIL", "waived")
            if finding.check not in already_failed
        )

    def failures(self) -> str:
        """Return the failed checks as indented lines that continue a message."""
        return as_lines(finding for finding in self.findings if finding.verdict == "FAIL")

    def enforce(
        self, what: str, force: bool, how: str = "--force", how_to_waive: str = '--waive "{}"'
    ) -> dict[str, Any]:
        """Return this audit as it is stored with the data. Raises WorkError if it failed, unless `force` is set.

        `what` names the data in messages. `how` and `how_to_waive` are what the user types to force or to waive.
        """
        if not self.passed:
            if not force:
                check = next(finding.check for finding in self.findings if finding.verdict == "FAIL")
                raise WorkError(
                    f"{what} failed the audit:{self.failures()}\n"
                    f"  to accept one check's finding, add {how_to_waive.format(check)}; to accept them all, add {how}"
                )
            log.info(f"warning: {what} failed the audit, and is used as asked:{self.failures()}")
        if waived := as_lines(finding for finding in self.findings if finding.verdict == "waived"):
            log.info(f"{what} failed checks that are waived:{waived}")
        return asdict(self)

    def log_unfinished(self) -> None:
        """Log how many of the audited episodes are unfinished, if any are."""
        for finding in self.findings:
            if finding.check == "finished" and finding.verdict == "note":
                log.info(finding.detail)

    def __str__(self) -> str:
        def span(ends: tuple[float, float]) -> str:
            return f"{ends[0]:.3g} to {ends[1]:.3g}"

        header = "", "dimension", "real q01 to q99", "here", "spread", "gain", ""
        rows = [
            (row.vector, row.name, span(row.real), span(row.here), row.spread, row.gain, row.problem or "")
            for row in self.dimensions
        ]
        findings = [(finding.check, finding.verdict, finding.detail) for finding in self.findings]
        checks = text_table(("check", "", ""), findings)
        return "\n\n".join([text_table(header, rows), checks, f"The audit {'passed' if self.passed else 'FAILED'}."])


def require_checks(waive: Sequence[str]) -> list[str]:
    """Return the names to waive, each once. Raises InputError for one that is not in `CHECKS`."""
    names = [waive] if isinstance(waive, str) else list(dict.fromkeys(waive))
    for name in names:
        if name not in CHECKS:
            raise InputError(f'the audit has no check "{name}" to waive: {choices(name, CHECKS)}')
    return names


def stored_findings(stored: Mapping[str, Any] | None, *verdicts: str) -> list[Finding]:
    """Return the findings with these verdicts, from the audit that is stored with a dataset."""
    return [
        Finding(finding["check"], finding["verdict"], finding["detail"])
        for finding in (stored["findings"] if stored else [])
        if finding["verdict"] in verdicts
    ]


def judge_again(stored: Mapping[str, Any], waive: Sequence[str], what: str, force: bool) -> dict[str, Any]:
    """Return a stored audit with more checks waived. It is refused if it still fails and is not forced."""
    waived = list(dict.fromkeys([*stored.get("waived", ()), *waive]))
    findings = stored_findings(stored, "ok", "note", "waived", "FAIL")
    verdict = Audit(passed=True, findings=[], dimensions=[], waived=waived).adding(findings).enforce(what, force)
    return verdict | {"dimensions": stored.get("dimensions", [])}


def as_lines(findings: Iterable[Finding]) -> str:
    """Return the findings as indented lines that continue a message."""
    return "".join(f"\n  {finding.check}: {finding.detail}" for finding in findings)


def some_of(names: Sequence[str]) -> str:
    """Return the first few names, and the count of the rest."""
    rest = len(names) - MAX_LISTED_NAMES
    return ", ".join(names[:MAX_LISTED_NAMES]) + (f" and {rest} more" if rest > 0 else "")
