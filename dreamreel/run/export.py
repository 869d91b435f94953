"""From labelled rollouts to a LeRobot dataset. The workers have encoded the video; this only copies packets."""

from collections.abc import Sequence
from dataclasses import replace

from dreamreel.curate.audit import Audit, audit_episodes
from dreamreel.curate.batch import origin_in
from dreamreel.run.parcels import open_parcel, open_videos
from dreamreel.run.plan import Plan
from dreamreel.run.records import READERS, Record
from dreamreel.run.story import Story
from reelkit.episode import Episode, Origin
from reelkit.lerobot.layout import INFO
from reelkit.lerobot.writer import assemble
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


def export(plan: Plan, stories: Sequence[Story], episodes: Sequence[Episode], audit: Audit) -> str:
    """Returns the dataset's folder, which is named by its contents, so no export ever replaces another."""
    verdict = audit.enforce("the generated data", plan.request.config.force, how="force=true")
    media = [story.labels.media for story in stories if story.labels]
    folder = f"datasets/{digest(plan.request.labels, [story.entry.id for story in stories], media)}"
    if not plan.store.exists(f"{folder}/{INFO}"):
        videos = ahead(lambda files: open_videos(plan.store, files["videos"]), media)
        whole = (replace(episode, videos=clips) for episode, clips in zip(episodes, videos, strict=True))
        template = plan.dataset.template.keeping(extras=())
        assemble(plan.store.child(folder), template, track(whole, "exporting", len(episodes)), "v3.0", verdict)
    return folder
