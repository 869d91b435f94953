"""From labelled rollouts to a LeRobot dataset. Workers write its video, shard by shard, and the driver its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dreamreel.curate.audit import Audit, audit_episodes
from dreamreel.curate.batch import origin_in
from dreamreel.run.dispatch import Executor, dispatch
from dreamreel.run.jobs import JoinVideos
from dreamreel.run.parcels import open_parcel
from dreamreel.run.plan import Plan
from dreamreel.run.records import READERS, DamagedError, Ledger, Record
from dreamreel.run.story import Story
from reelkit.episode import Episode, Origin
from reelkit.errors import WorkError
from reelkit.lerobot.contents import Contents
from reelkit.lerobot.films import VIDEO_FILE_SECONDS
from reelkit.lerobot.layout import INFO
from reelkit.parallel import ahead
from reelkit.plain import digest
from reelkit.progress import track
from reelkit.store import Store


def labelled(store: Store, labels: Record, task: str, origin: Origin) -> Episode:
    """Its rows, without its video."""
    rows = open_parcel(store, labels.media["rows"])
    return Episode(task, rows["state"], rows["action"], {}, origin)


def gather(plan: Plan, stories: Sequence[Story]) -> tuple[list[Episode], Audit]:
    """The rows of each finished story, and their audit."""

    def episode(story: Story) -> Episode:
        assert story.labels
        entry = story.entry
        origin = origin_in(plan.dataset, entry.episode, entry.start_frame, entry.seed)
        return labelled(
            plan.store, story.labels, entry.task, replace(origin, model=plan.request.model, idm=plan.request.idm)
        )

    episodes = list(ahead(episode, stories, READERS))
    return episodes, audit_episodes(episodes, plan.dataset.schema, plan.dataset)


def export(
    plan: Plan, stories: Sequence[Story], episodes: Sequence[Episode], audit: Audit, pool: Executor, ledger: Ledger
) -> str:
    """Returns the dataset's folder, which is named by its contents, so no export ever replaces another."""
    verdict = audit.enforce("the generated data", plan.request.config.force, how="force=true")
    labels, store = [story.labels for story in stories if story.labels], plan.store
    name = digest(plan.request.labels, [story.entry.id for story in stories], [record.media for record in labels])
    folder = f"datasets/{name}"
    if store.exists(f"{folder}/{INFO}"):
        return folder
    jobs = [
        JoinVideos(f"{plan.request.labels}/export-{name}-{n}", folder, n, first, videos)
        for n, (first, videos) in enumerate(_shards(labels, VIDEO_FILE_SECONDS * plan.request.fps))
    ]
    contents = Contents(store.child(folder), plan.dataset.template.keeping(extras=()), "v3.0")
    for job, record in zip(jobs, _joined(jobs, store, pool, ledger), strict=True):
        columns = open_parcel(store, record.media["pointers"])
        for n, episode in enumerate(episodes[job.first : job.first + len(job.videos)]):
            contents.add(episode, {key: values[n].item() for key, values in columns.items()}, {})
        contents.count(open_parcel(store, record.media["colours"]))
    contents.finish(verdict)
    return folder


def _shards(labels: Sequence[Record], most_frames: float) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Runs of episodes that fill one video file: the number of the first, and each one's videos."""
    first = frames = 0
    for end, record in enumerate(labels, 1):
        frames += record.frames
        if end == len(labels) or frames + labels[end].frames > most_frames:
            yield first, tuple(one.media["videos"] for one in labels[first:end])
            first, frames = end, 0


def _joined(jobs: list[JoinVideos], store: Store, pool: Executor, ledger: Ledger) -> list[Record]:
    """Does the jobs whose files are not all there, and returns every job's record."""
    sizes = store.sizes(jobs[0].dataset)
    for job in jobs:
        if (record := ledger.get(job.slot)) and sum(sizes.get(key, 0) for key in record.media.values()) != record.size:
            ledger.reopen(job.slot)
    damaged: dict[JoinVideos, str] = {}

    def next_job(job: JoinVideos) -> JoinVideos | None:
        return None if ledger.get(job.slot) or job in damaged else job

    ended = filter(None, dispatch(jobs, next_job, damaged.__setitem__, pool, ledger))
    for one in track(ended, "exporting", len(jobs)):
        if one.error:
            raise WorkError(f"the export failed: {one.error}\n  the same command goes on with it")
    for key in damaged.values():  # only now, with nothing in flight, can the labelling be done again
        raise DamagedError(key)
    return [record for job in jobs if (record := ledger.get(job.slot))]
