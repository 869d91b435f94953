"""`meta/pushed.json`, the record of what `push` put in a repository, and what it allows the next push to replace."""

from dataclasses import dataclass, field

from dreamreel.curate.selection import why_not_real
from reelkit.episode import Episode
from reelkit.hashing import digest
from reelkit.lerobot.depth import stored_values
from reelkit.lerobot.layout import DatasetSpec
from reelkit.lerobot.reader import Dataset, fingerprint
from reelkit.parallel import prefetch_map
from reelkit.progress import track
from reelkit.video.muxer import pack

RECEIPT = "meta/pushed.json"


@dataclass(frozen=True)
class Receipt:
    """What the last push left in a repository."""

    format: int = 1
    dataset: str | None = None  # the fingerprint of its rows
    synthetic: bool = True  # whether any episode is generated or labelled by an IDM
    files: dict[str, int] = field(default_factory=dict)  # with their sizes in bytes
    pending: dict[str, int] = field(default_factory=dict)  # files that an unfinished push may have uploaded since
    real_episodes: list[str] | None = None  # their digests; the first release did not record them
    readme: str | None = None  # the digest of the last README that a push wrote

    def covers(self, path: str, size: int) -> bool:
        """Tell whether a push of ours left this file."""
        return size in (self.files.get(path), self.pending.get(path))


def real_episode_digests(dataset: Dataset) -> list[str]:
    """Return a digest of each real episode's rows and video. Converting or mixing the dataset keeps them."""
    real = [episode for episode in dataset.episodes if not why_not_real(episode.origin)]
    digests = prefetch_map(lambda episode: _digest(episode, dataset.template), real)
    return sorted(set(track(digests, "reading real episodes", len(real))))


def _digest(episode: Episode, template: DatasetSpec) -> str:
    def packets(camera: str) -> bytes:
        packed = pack(episode.videos[camera], template.fps, template.encoding(camera))
        return b"".join(packet.data for packet in packed.packets)

    cameras = {camera: digest(packets(camera)) for camera in episode.videos}
    for camera, video in episode.depth.items():
        cameras[camera] = digest([digest(frame.tobytes()) for frame in stored_values(video, range(len(video)))])
    return digest(fingerprint(episode), dict(sorted(cameras.items())))
