"""`dreamreel idm label`: new state and action for an existing dataset. Video that needs no change is not re-encoded."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from dreamreel.curate.audit import audit_episodes
from dreamreel.curate.batch import source_of, with_origins
from dreamreel.locations import find_dataset, find_idm, open_out, require_idm_fits
from dreamreel.run.cluster import capacity, connected
from dreamreel.run.dispatch import dispatch
from dreamreel.run.export import labelled
from dreamreel.run.jobs import Job, Relabel
from dreamreel.run.labeller import Relabeller
from dreamreel.run.parcels import episode_parcel, open_videos
from dreamreel.run.pool import Pool
from dreamreel.run.records import DamagedError, Ledger, Record
from dreamreel.run.roles import relabel_role
from idm.card import IdmCard, idm_fingerprint
from reelkit.episode import Episode
from reelkit.errors import InputError, WorkError
from reelkit.lerobot.layout import ACTION, STATE, UNFINISHED, Template, dimension_names
from reelkit.lerobot.reader import Dataset
from reelkit.lerobot.writer import begin, write_dataset
from reelkit.parallel import ahead
from reelkit.plain import digest
from reelkit.progress import say, track
from reelkit.schema import of_kind
from reelkit.store import Store

WORK = "labelling"  # inside `out`, until the dataset is whole


def label_dataset(
    idm: str | Path,
    dataset: str | Path,
    out: str | Path,
    steps_per_frame: float | None = None,
    real: str | Path | None = None,
    batch: str | Path | None = None,
) -> str:
    """With `real`, each episode is anchored to its start state and the result audited. The same call resumes."""
    if batch and not real:
        raise InputError("--batch needs --real, the dataset whose episodes it names")
    (weights, card), found = find_idm(idm), find_dataset(dataset)
    reference = find_dataset(real) if real else None
    pace = _time_base(found, card, steps_per_frame)
    _require_fit(idm, card, found, reference)
    episodes = with_origins(found, reference, batch) if reference else found.episodes
    template = reference.template.keeping(extras=()) if reference else _relabelled(found.template, card, pace)
    store, idm_id = open_out(out, found, *filter(None, [reference])), idm_fingerprint(weights)
    begin(store)

    anchors = [_anchor(episode, reference) for episode in episodes]
    folder = f"{WORK}/{digest(found.fingerprint, found.files, idm_id, pace, anchors, template.features)}"
    make = partial(Relabeller, store.location, UNFINISHED, weights.location, template, pace)
    jobs = [Relabel(f"{folder}/{n}", f"{folder}/{n}.npz", anchor) for n, anchor in enumerate(anchors)]
    ledger = Ledger(store, folder)

    def ship(number: int, _: str = "") -> int:
        store.write(jobs[number].videos, episode_parcel(episodes[number], found.template))
        return number

    def next_job(number: int) -> Job | None:
        return None if ledger.get(jobs[number].slot) else jobs[number]

    if waiting := [number for number in range(len(jobs)) if next_job(number)]:
        with connected(), Pool([relabel_role(make, capacity()[0] > 0, len(waiting))]) as pool:
            ended = filter(None, dispatch(ahead(ship, waiting), next_job, ship, pool, ledger))
            for one in track(ended, "labelling", len(waiting)):
                if one.error:
                    raise WorkError(f"episode {found.numbers[one.item]} could not be labelled: {one.error}")

    records = [record for job in jobs if (record := ledger.get(job.slot))]
    try:
        _write(store, template, episodes, records, idm_id, pace, reference)
    except DamagedError as error:
        for job, record in zip(jobs, records, strict=True):
            if error.args[0] in record.media.values():
                store.write(ledger.next_key(job.slot), b"damaged")
        raise WorkError(f"{store.where(error.args[0])} is damaged\n  the same command makes it again") from None
    for key in (*store.sizes(WORK), *store.sizes("media")):
        store.delete(key)
    return store.location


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


def _relabelled(template: Template, card: IdmCard, pace: float) -> Template:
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
    store: Store,
    template: Template,
    old: list[Episode],
    records: list[Record],
    idm: str,
    pace: float,
    real: Dataset | None,
) -> None:
    def rows(pair: tuple[Episode, Record]) -> Episode:
        episode, record = pair
        new = labelled(store, record, episode.task, replace(episode.origin, idm=idm))
        return replace(episode, state=new.state, action=new.action, origin=new.origin) if pace == 1 else new

    def filmed(pair: tuple[Episode, Record]) -> Episode:
        episode, record = pair
        return episode if pace == 1 else replace(episode, videos=open_videos(store, record.media["videos"]))

    episodes, verdict = list(ahead(rows, zip(old, records, strict=True))), None
    if real:
        audit = audit_episodes(episodes, real.schema, real)
        say("the labels pass the audit" if audit.passed else f"warning: the labels fail the audit:{audit.failures()}")
        verdict = asdict(audit)
    whole = ahead(filmed, zip(episodes, records, strict=True))
    write_dataset(store, template, track(whole, "writing", len(episodes)), audit=verdict)
