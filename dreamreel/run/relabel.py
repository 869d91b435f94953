"""`dreamreel idm label`: new state and action for an existing dataset. Video that needs no change is not re-encoded."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from dreamreel.cluster.connect import connected
from dreamreel.cluster.incidents import Incidents
from dreamreel.cluster.pool import Pool
from dreamreel.cluster.preflight import Needs, check_machines, use_gpus
from dreamreel.curate.audit import audit_episodes
from dreamreel.curate.batch import with_origins
from dreamreel.curate.verdict import require_checks
from dreamreel.locations import find_dataset, find_idm, open_out
from dreamreel.run.export import labelled_episode
from dreamreel.run.identity import video_id
from dreamreel.run.inputs import Inputs
from dreamreel.run.jobs import Relabel
from dreamreel.run.media import MEDIA, dump_episode_videos, get_media, load_videos
from dreamreel.run.record_index import RecordIndex
from dreamreel.run.records import RelabelRecord
from dreamreel.run.relabel_checks import anchor, label_schema, relabelled_template, time_base, true_rows
from dreamreel.run.resources import relabeller_spec
from dreamreel.run.runner import JobRunner
from dreamreel.run.workers.labeller import LabelSettings, Relabeller
from reelkit.episode import Episode
from reelkit.errors import InputError, WorkError
from reelkit.hardware import Device
from reelkit.hashing import digest
from reelkit.lerobot.layout import UNFINISHED
from reelkit.lerobot.reader import Dataset
from reelkit.lerobot.writer import begin, require_free, write_dataset
from reelkit.parallel import prefetch_map
from reelkit.progress import log, track
from reelkit.storage.store import Store

WORK = "labelling"  # a folder inside `out`, until the dataset is whole


def label_dataset(
    idm: str | Path,
    dataset: str | Path,
    out: str | Path,
    steps_per_frame: float | None = None,
    real: str | Path | None = None,
    batch: str | Path | None = None,
    device: Device = "auto",
    waive: Sequence[str] = (),
) -> str:
    """Write the dataset to `out` with new labels, and return that location. The same call resumes.

    With `real`, each episode is anchored to its start state and the result is audited. If that audit fails, the dataset
    is written and WorkError is raised. In a mix, real episodes keep their true labels.
    """
    require_checks(waive)
    if batch and not real:
        raise InputError("--batch needs --real, the dataset whose episodes it names")
    source = find_dataset(dataset)
    reference = find_dataset(real) if real else None
    settings = _settings(idm, source, reference, steps_per_frame)
    episodes = with_origins(source, reference, batch) if reference else source.episodes
    store = open_out(out, source, *filter(None, [reference]))
    folder, jobs = _jobs(source, episodes, reference, settings)
    require_free(store)

    with connected():
        on_gpus = use_gpus(device, needs_gpu=False)
        findings = check_machines(Needs(on_gpus, [settings.idm.require_readable]), store)
        with begin(store) as claim:
            incidents = Incidents(store.child(WORK))
            incidents.begin_with(findings.problems)
            makers = {
                job.videos: partial(dump_episode_videos, source.episodes[index], source.template)
                for index, job in jobs.items()
            }
            with Pool(incidents, unusable=findings.problems.keys()) as pool:
                factory = partial(Relabeller, settings=settings)
                pool.add([relabeller_spec(factory, store.location, UNFINISHED, on_gpus, len(jobs))])
                runner = JobRunner(pool, RecordIndex(store, folder), Inputs(store, folder, makers, source))
                labelled = runner.with_repairs(lambda: _label(source, episodes, jobs, settings, runner))

            relabelled = [episode for episode, _ in labelled]
            audit = audit_episodes(relabelled, reference.schema, reference, waive) if reference else None
            whole = track(prefetch_map(lambda pair: _with_videos(store, *pair), labelled), "writing", len(labelled))
            verdict = asdict(audit) if audit else None
            write_dataset(store, settings.template, whole, audit=verdict, splits=source.splits, claim=claim)
    for key in (*store.sizes(WORK), *store.sizes(MEDIA)):
        store.delete(key)
    if audit and not audit.passed:
        raise WorkError(f"the labels are written to {store.location}, but they fail the audit:{audit.failures()}")
    if audit:
        log.info("the labels pass the audit")
    return store.location


def _settings(idm: str | Path, dataset: Dataset, real: Dataset | None, steps_per_frame: float | None) -> LabelSettings:
    source = find_idm(idm)
    steps_per_frame = time_base(dataset, (source.schema or (real or dataset).schema).fps, steps_per_frame)
    schema = label_schema(source, dataset, real)
    template = (
        real.template.keeping(extras=()) if real else relabelled_template(dataset.template, schema, steps_per_frame)
    )
    return LabelSettings(
        idm=source, idm_id=source.fingerprint(), schema=schema, template=template, steps_per_frame=steps_per_frame
    )


def _jobs(
    dataset: Dataset, episodes: Sequence[Episode], real: Dataset | None, settings: LabelSettings
) -> tuple[str, dict[int, Relabel]]:
    """Return the folder of the work, and a job for each episode that is not wholly real, by its index."""
    real_rows = true_rows(episodes)
    steps_per_frame = settings.steps_per_frame
    if any(real_rows) and steps_per_frame != 1:
        raise InputError(
            f"{dataset.location} holds real frames, which --steps-per-frame {steps_per_frame:g} would retime along "
            "with the others\n  label the synthetic episodes alone, and stitch or mix afterwards"
        )
    anchors = [anchor(episode, real) for episode in episodes]
    content = dataset.fingerprint, video_id(dataset), settings.idm_id
    folder = f"{WORK}/{digest(*content, steps_per_frame, anchors, settings.template.features)}"
    return folder, {
        index: Relabel(f"{folder}/{index}", f"{folder}/{index}.npz", anchors[index])
        for index, episode in enumerate(episodes)
        if real_rows[index] < len(episode)
    }


def _label(
    dataset: Dataset,
    episodes: Sequence[Episode],
    jobs: Mapping[int, Relabel],
    settings: LabelSettings,
    runner: JobRunner,
) -> list[tuple[Episode, str | None]]:
    """Return each episode with its new rows, and the key of its video if that was retimed."""

    def record_of(index: int) -> RelabelRecord:
        return runner.records.require(jobs[index])

    def with_new_rows(index: int) -> tuple[Episode, str | None]:
        episode = episodes[index]
        if index not in jobs:
            return episode, None
        media = record_of(index).media
        store = runner.inputs.store
        new = labelled_episode(store, media.rows, episode.task, replace(episode.origin, idm=settings.idm_id))
        if media.videos:
            get_media(store, media.videos)  # damage is found now, while it can be repaired
            return new, media.videos
        real_rows = episode.origin.real_frames
        if real_rows:
            new.state[:real_rows] = episode.state[:real_rows]
            new.action[:real_rows] = episode.action[:real_rows]
        return replace(episode, state=new.state, action=new.action, origin=new.origin), None

    runner.run_all(list(jobs), record_of, "labelling", lambda index: f"labelling episode {dataset.numbers[index]}")
    return list(prefetch_map(with_new_rows, range(len(episodes))))


def _with_videos(store: Store, episode: Episode, retimed: str | None) -> Episode:
    return replace(episode, videos=load_videos(store, retimed)) if retimed else episode
