"""`dreamreel idm label`: new state and action for an existing dataset. Video that needs no change is not re-encoded."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from dreamreel.cluster.connect import connected
from dreamreel.cluster.incidents import Incidents
from dreamreel.cluster.pool import Pool
from dreamreel.cluster.preflight import Needs, check_machines, use_gpus
from dreamreel.cluster.scheduler import Executor, dispatch
from dreamreel.curate.audit import audit_episodes
from dreamreel.curate.batch import source_of, with_origins
from dreamreel.curate.verdict import Audit, require_checks
from dreamreel.locations import find_dataset, find_idm, open_out, require_idm_fits
from dreamreel.run.export import labelled
from dreamreel.run.identity import video_id
from dreamreel.run.jobs import Job, Relabel
from dreamreel.run.npz import dump_episode_videos, load_videos
from dreamreel.run.records import DamagedError, Record, RecordIndex
from dreamreel.run.resources import relabel_role
from dreamreel.run.workers.labeller import Relabeller
from idm.card import IdmCard, idm_fingerprint, require_idm
from reelkit.episode import Episode
from reelkit.errors import InputError, WorkError
from reelkit.hardware import Device
from reelkit.hashing import digest
from reelkit.lerobot.claim import Claim
from reelkit.lerobot.layout import ACTION, STATE, UNFINISHED, DatasetSpec, dimension_names
from reelkit.lerobot.reader import Dataset
from reelkit.lerobot.splits import Splits
from reelkit.lerobot.writer import begin, require_free, write_dataset
from reelkit.parallel import prefetch_map
from reelkit.progress import log, track
from reelkit.schema import of_kind
from reelkit.storage.store import Store

WORK = "labelling"  # inside `out`, until the dataset is whole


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
    """With `real`, each episode is anchored to its start state and the result audited. The same call resumes.

    In a mix, real episodes keep their true labels. If the audit fails, the dataset is written and WorkError raised.
    """
    require_checks(waive)
    if batch and not real:
        raise InputError("--batch needs --real, the dataset whose episodes it names")
    (weights, card), found = find_idm(idm), find_dataset(dataset)
    reference = find_dataset(real) if real else None
    pace = _time_base(found, card, steps_per_frame)
    _require_fit(idm, card, found, reference)
    episodes = with_origins(found, reference, batch) if reference else found.episodes
    template = reference.template.keeping(extras=()) if reference else _relabelled(found.template, card, pace)
    store = open_out(out, found, *filter(None, [reference]))
    true_rows = _true_rows(episodes)
    if any(true_rows) and pace != 1:
        raise InputError(
            f"{found.location} holds real frames, which --steps-per-frame {pace:g} would retime along with the others\n"
            "  label the synthetic episodes alone, and stitch or mix afterwards"
        )
    require_free(store)
    idm_id = idm_fingerprint(weights)
    anchors = [_anchor(episode, reference) for episode in episodes]
    folder = f"{WORK}/{digest(found.fingerprint, video_id(found), idm_id, pace, anchors, template.features)}"
    jobs = {
        number: Relabel(f"{folder}/{number}", f"{folder}/{number}.npz", anchors[number])
        for number, episode in enumerate(episodes)
        if true_rows[number] < len(episode)
    }

    with connected():
        on_gpus = use_gpus(device, is_cosmos=False)
        findings = check_machines(Needs(on_gpus, [partial(require_idm, weights.location)]), store)
        with begin(store) as claim:
            ledger = RecordIndex(store, folder)
            make = partial(Relabeller, store.location, UNFINISHED, weights.location, idm_id, template, pace)
            incidents = Incidents(store.child(WORK))
            for place, problem in findings.problems.items():
                incidents.set_aside(place, problem)
            with Pool(incidents, unusable=findings.problems.keys()) as pool:
                pool.add([relabel_role(make, on_gpus, len(jobs))])
                records = _label(found, jobs, store, pool, ledger)
            try:
                audit = _write(store, claim, template, episodes, records, idm_id, pace, reference, waive, found.splits)
            except DamagedError as error:
                for number, record in records.items():
                    if error.args[0] in record.media.values():
                        store.write(ledger.next_key(jobs[number].slot), b"damaged")
                raise WorkError(f"{store.where(error.args[0])} is damaged\n  the same command makes it again") from None
    for key in (*store.sizes(WORK), *store.sizes("media")):
        store.delete(key)
    if audit and not audit.passed:
        raise WorkError(f"the labels are written to {store.location}, but they fail the audit:{audit.failures()}")
    return store.location


def _true_rows(episodes: Sequence[Episode]) -> list[int]:
    """How many of each episode's first rows are real. Where none is marked as synthetic, no label is known to be."""
    if not any(episode.origin.synthetic for episode in episodes):
        return [0] * len(episodes)
    return [e.origin.real_frames if e.origin.synthetic or e.origin.idm else len(e) for e in episodes]


def _label(
    dataset: Dataset, jobs: dict[int, Relabel], store: Store, pool: Executor, ledger: RecordIndex
) -> dict[int, Record]:
    def upload(number: int, _: str = "") -> int:
        store.write(jobs[number].videos, dump_episode_videos(dataset.episodes[number], dataset.template))
        return number

    def next_job(number: int) -> Job | None:
        return None if ledger.get(jobs[number].slot) else jobs[number]

    waiting = [number for number in jobs if next_job(number)]
    ended = filter(None, dispatch(prefetch_map(upload, waiting), next_job, upload, pool, ledger))
    for one in track(ended, "labelling", len(waiting)):
        if one.error:
            raise WorkError(f"episode {dataset.numbers[one.item]} could not be labelled: {one.error}")
    return {number: record for number, job in jobs.items() if (record := ledger.get(job.slot))}


def _time_base(dataset: Dataset, card: IdmCard, steps_per_frame: float | None) -> float:
    theirs, mine = dataset.schema.fps, card.schema.fps
    if steps_per_frame is None and theirs != mine:
        raise InputError(
            f"{dataset.location} is at {theirs:g} fps and the IDM at {mine:g} fps, and nothing says which is meant\n"
            f"  --steps-per-frame 1 keeps every frame and restamps it at {mine:g} fps: for a world model that was "
            "tuned on consecutive frames\n"
            f"  --steps-per-frame {mine / theirs:g} interpolates to {mine:g} fps and keeps the duration: for one that "
            f"was tuned on clips resampled to {theirs:g} fps"
        )
    if steps_per_frame is not None and not 0.1 <= steps_per_frame <= 10:
        raise InputError(f"--steps-per-frame {steps_per_frame:g} must be from 0.1 to 10")
    return steps_per_frame or 1


def _require_fit(idm: str | Path, card: IdmCard, dataset: Dataset, real: Dataset | None) -> None:
    schema = replace(dataset.schema, fps=card.schema.fps)
    if not of_kind(schema.state, "continuous"):
        # Placeholder labels, as GR00T-Dreams writes them, say nothing about whose robot this is.
        schema = replace(schema, state=card.schema.state, action=card.schema.action)
    if real:
        require_idm_fits(idm, card, real.schema, real.location)
    require_idm_fits(idm, card, schema, dataset.location)


def _anchor(episode: Episode, real: Dataset | None) -> tuple[float, ...] | None:
    source = source_of(episode, real) if real else None
    return tuple(source.state[episode.origin.start_frame - episode.origin.real_frames].tolist()) if source else None


def _relabelled(template: DatasetSpec, card: IdmCard, pace: float) -> DatasetSpec:
    """The dataset's own cameras, with the IDM's rate, state and action."""
    fps = int(card.schema.fps) if card.schema.fps == int(card.schema.fps) else card.schema.fps
    features, modality = dict(template.keeping(template.extras if pace == 1 else ()).features), template.modality
    for key, vector in (STATE, card.schema.state), (ACTION, card.schema.action):
        names = [dimension.name for dimension in vector]
        if features.get(key, {}).get("shape") != [len(vector)]:
            features[key], modality = {"dtype": "float32", "shape": [len(vector)], "names": None}, None
        if all(names) and dimension_names(features[key], len(vector)) != names:
            features[key] = features[key] | {"names": names}
    for key, feature in features.items():
        features[key] = feature | ({"fps": fps} if "fps" in feature else {})
        if feature["dtype"] == "video":
            features[key]["info"] = feature["info"] | {"video.fps": fps}
    return replace(template, fps=fps, features=features, modality=modality)


def _write(
    out: Store,
    claim: Claim,
    template: DatasetSpec,
    old: list[Episode],
    records: dict[int, Record],
    idm: str,
    pace: float,
    real: Dataset | None,
    waive: Sequence[str],
    splits: Splits,
) -> Audit | None:
    def with_rows(number: int) -> Episode:
        episode = old[number]
        if number not in records:
            return episode
        new = labelled(out, records[number], episode.task, replace(episode.origin, idm=idm))
        if pace != 1:
            return new
        if real_rows := episode.origin.real_frames:
            new.state[:real_rows] = episode.state[:real_rows]
            new.action[:real_rows] = episode.action[:real_rows]
        return replace(episode, state=new.state, action=new.action, origin=new.origin)

    def with_video(number: int) -> Episode:
        if pace == 1:
            return episodes[number]
        return replace(episodes[number], videos=load_videos(out, records[number].media["videos"]))

    episodes = list(prefetch_map(with_rows, range(len(old))))
    audit = audit_episodes(episodes, real.schema, real, waive) if real else None
    if audit and audit.passed:
        log.info("the labels pass the audit")
    whole = track(prefetch_map(with_video, range(len(episodes))), "writing", len(episodes))
    write_dataset(out, template, whole, audit=asdict(audit) if audit else None, splits=splits, claim=claim)
    return audit
