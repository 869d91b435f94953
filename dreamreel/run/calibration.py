"""Gate calibration: real episodes go the way that rollouts will go, and their metrics set the gates' thresholds."""

from dreamreel.run.entries import distinct_prompts
from dreamreel.run.jobs import CalibrateGates, CheckPrompts, MeasureLabels
from dreamreel.run.manifest import RunManifest
from dreamreel.run.record_index import Pending, RecordIndex
from dreamreel.run.records import CalibrationRecord
from dreamreel.run.rules import Rules, gate_rules
from gen.stopping import RestDetector
from reelkit.gates import Metrics, thresholds_from


def episodes_to_measure(manifest: RunManifest) -> list[int]:
    """Return the real episodes' numbers, or none if the run has neither gates nor a stop rule."""
    config = manifest.config
    return list(manifest.calibration_episodes) if config.gates or config.stop == "done" else []


def measure_episode(episode: int, manifest: RunManifest, records: RecordIndex) -> tuple[CalibrationRecord, Metrics]:
    """Return the record of a real episode's video, and the metrics of its labels. Raises Pending until both exist."""
    start_frame = manifest.calibration_episodes[episode]
    job = CalibrateGates(f"{manifest.rollouts}/real-{episode}", manifest.real_key(episode), start_frame)
    video = records.require(job)
    if video.measured_by != manifest.measured_by:
        raise Pending(job)
    if not (manifest.config.gates and manifest.config.reaches("label")):
        return video, {}
    videos = (video.media.video,)
    job_id = manifest.label_job_id(f"real-{episode}", videos, video.frames)
    labels = records.require(MeasureLabels(job_id, video.media.start, videos, video.frames, (episode, start_frame)))
    return video, labels.metrics


def prompt_check(manifest: RunManifest) -> CheckPrompts | None:
    """Return the job that shows the run's prompts to the guardrail, if its model has one."""
    if manifest.prompt_check is None:
        return None
    return CheckPrompts(manifest.prompt_check, tuple(distinct_prompts(manifest.entries)))


def uncalibrated_rules(manifest: RunManifest, records: RecordIndex) -> Rules:
    """Return rules that know only which prompts the guardrail has blocked so far."""
    job = prompt_check(manifest)
    verdict = records.get(job) if job else None
    return Rules(manifest, blocked_prompts=frozenset(verdict.blocked_prompts if verdict else ()))


def calibrated_rules(manifest: RunManifest, records: RecordIndex) -> Rules:
    """Return the rules that the real episodes give. Raises Pending until all of them have been measured."""
    measured = [measure_episode(episode, manifest, records) for episode in episodes_to_measure(manifest)]
    blocked_prompts = uncalibrated_rules(manifest, records).blocked_prompts
    if not measured:
        return Rules(manifest, blocked_prompts=blocked_prompts)
    real_motion = [value for video, _ in measured for value in video.motion]
    rest = RestDetector.fit(real_motion, frames_per_second=manifest.fps / manifest.steps_per_frame)
    thresholds = {}
    if manifest.config.gates:
        real_metrics = [{**video.metrics, **label_metrics} for video, label_metrics in measured]
        thresholds = thresholds_from(real_metrics, gate_rules(manifest), manifest.config.tolerance)
    return Rules(manifest, thresholds, rest, blocked_prompts)
