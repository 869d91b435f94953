"""What to generate: for each entry a start frame, a prompt and a seed."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from dreamreel.config import MAX_ENTRIES, RunConfig
from dreamreel.curate.batch import Item, find_camera_images, find_scene, find_start_image, read_batch, read_start_image
from dreamreel.simulators.scene import Scene, read_scene, scene_id
from gen.card import Card
from gen.chain import history
from reelkit.episode import Frames, Views
from reelkit.errors import InputError
from reelkit.hashing import digest, seed_from
from reelkit.lerobot.layout import DatasetSpec
from reelkit.lerobot.reader import Dataset
from reelkit.schema import Camera
from reelkit.storage.locations import open_store, read_file
from reelkit.video.clips import Clip
from reelkit.video.encoding import encode
from reelkit.video.images import resize

LATEST_START = 0.75  # of an episode; any later, and little is left to generate
SEED_RANGE = 2**52  # of seed_from
MAX_ASPECT_ERROR = 0.1  # of a start image against the model's frame, as a share
GOLDEN_RATIO_STEP = (5**0.5 - 1) / 2  # steps of this size cover 0 to 1 evenly, however many are taken


@dataclass(frozen=True)
class Entry:
    task: str  # of the real episode, or of the start image
    prompt: str  # what the model is told
    seed: int
    episode: int | None = None
    start_frame: int = 0
    # For an entry with no real episode: where its start image is, and the hash of that file.
    start_image: str | None = field(default=None, metadata={"alias": "picture"})
    start_image_id: str | None = field(default=None, metadata={"alias": "picture_id"})
    camera_images: dict[str, str] | None = None  # in place of that image, where each camera's is. The hash is of all
    start_state: tuple[float, ...] | None = None  # in that image, if known
    instruction: str | None = None  # what a batch file asks for in place of the real episode's task
    input_video: str | dict[str, str] | None = None  # the start image, as typed in the batch file
    user_keys: dict[str, Any] | None = None  # the batch file's other keys
    scene: str | None = None  # where the files of a new scene are
    scene_id: str | None = None  # their hash; with a simulator, also that of a real episode's scene
    unusable: str | None = None  # why the simulator can judge no rollout from this start

    @property
    def exported_task(self) -> str:
        return self.instruction or self.task

    @cached_property
    def id(self) -> str:
        start = self.episode, self.start_frame, self.start_image_id, *(self.start_state or ())
        return digest(self.task, self.prompt, self.seed, *start)


def make_entries(config: RunConfig, dataset: Dataset, card: Card) -> list[Entry]:
    """Return the entries that the setting `entries` asks for: a count, or a batch file."""
    if isinstance(config.entries, int):
        return draw(dataset, card, config.entries, config.start == "spread", config.seed)
    items = read_batch(config.entries, dataset)
    if len(items) > MAX_ENTRIES:
        raise InputError(f"{config.entries} has {len(items):,} entries, and a run takes at most {MAX_ENTRIES:,}")
    entries = [_from_item(item, number, config, dataset, card) for number, item in enumerate(items)]
    _require_distinct(entries, config.entries)
    return entries


def distinct_prompts(entries: list[Entry]) -> list[str]:
    """Return each prompt of these entries once, sorted."""
    return sorted({entry.prompt for entry in entries})


def _require_distinct(entries: list[Entry], batch_file: str) -> None:
    first_with_id: dict[str, int] = {}
    for number, entry in enumerate(entries):
        first = first_with_id.setdefault(entry.id, number)
        if first != number:
            raise InputError(f"entries {first} and {number} of {batch_file} are the same: give them different seeds")


def draw(dataset: Dataset, card: Card, count: int, spread: bool, seed: int) -> list[Entry]:
    """Return `count` entries that take the tasks in turn, and within each task its episodes in turn.

    Entry n does not depend on `count`, so a run can grow. With `spread`, start frames are spread over each episode.
    """
    by_task = defaultdict(list)
    for number, episode in zip(dataset.numbers, dataset.episodes, strict=True):
        by_task[episode.task].append((number, episode))
    shuffled = [sorted(of_task, key=lambda pair: seed_from(seed, pair[0])) for _, of_task in sorted(by_task.items())]

    def entry(index: int) -> Entry:
        turn, task_index = divmod(index, len(shuffled))
        earlier_uses, position = divmod(turn, len(shuffled[task_index]))
        number, episode = shuffled[task_index][position]
        first_share = seed_from(seed, "start", number) / SEED_RANGE
        share = (first_share + earlier_uses * GOLDEN_RATIO_STEP) % 1 if spread else 0
        start_frame = int(share * LATEST_START * len(episode))
        return drawn_entry(dataset, card, number, start_frame, seed_from(seed, index))

    return [entry(index) for index in range(count)]


def drawn_entry(dataset: Dataset, card: Card, number: int, start_frame: int, seed: int) -> Entry:
    """Return the entry that continues a real episode with the task that it has at that frame."""
    episode = dataset.episode(number)
    task = episode.frame_tasks[start_frame] if episode.frame_tasks else episode.task
    return Entry(task, card.prompt(task), seed, number, start_frame)


def _from_item(item: Item, number: int, config: RunConfig, dataset: Dataset, card: Card) -> Entry:
    seed = seed_from(config.seed, number) if item.seed is None else item.seed
    if item.heldout_ep_idx is not None:
        assert item.init_frame is not None
        task = dataset.episode(item.heldout_ep_idx).tasks[item.init_frame]
        text = item.prompt or task
        asked = card.task(text).strip()
        instruction = asked if asked and asked != task.strip() else None
        # A miniature knows its tasks only to the letter.
        prompt = card.prompt((instruction or task) if card.prompts else text)
        entry = Entry(task, prompt, seed, item.heldout_ep_idx, item.init_frame, instruction=instruction)
        return replace(entry, input_video=item.input_video, user_keys=item.extra or None)

    assert item.prompt and item.input_video
    task = card.task(item.prompt)
    batch = str(config.entries)
    scene = find_scene(item, batch)
    entry = Entry(
        task,
        prompt=card.prompt(task if card.prompts else item.prompt),
        seed=seed,
        start_state=item.start_state,
        input_video=item.input_video,
        user_keys=item.extra or None,
        scene=scene.location if scene else None,
        scene_id=scene_id(read_scene(scene)) if scene else None,
    )
    if isinstance(item.input_video, dict):
        entry = replace(entry, camera_images=find_camera_images(item.input_video, batch, dataset))
    else:
        entry = replace(entry, start_image=find_start_image(item.input_video, batch))
    return replace(entry, start_image_id=_read_start(entry, card, dataset).id)


class _StartImage(NamedTuple):
    id: str  # the hash of its files
    tiled: Frames
    views: Views


def _read_start(entry: Entry, card: Card, dataset: Dataset) -> _StartImage:
    """Read the image, or the images, of an entry that has no real episode."""
    cameras = dataset.schema.cameras
    if entry.camera_images:
        locations = entry.camera_images
        files = {key: read_file(location) for key, location in locations.items()}
        views = {camera.key: _decode_view(locations[camera.key], files[camera.key], camera) for camera in cameras}
        return _StartImage(digest(*files.values()), card.tiling.join(views), views)
    assert entry.start_image
    data = read_file(entry.start_image)
    tiled = _decode_start_image(entry.start_image, data, card, dataset)
    return _StartImage(digest(data), tiled, card.tiling.split(tiled, cameras))


def start_of(entry: Entry, dataset: Dataset, card: Card, context: int) -> Views:
    """Return each camera's real start frame; that frame tiled, as `first`; and the first chunk's tiled `context`."""
    if entry.episode is None:
        image_id, tiled, views = _read_start(entry, card, dataset)
        if image_id != entry.start_image_id:
            changed = entry.start_image or " or ".join((entry.camera_images or {}).values())
            raise InputError(f"{changed} has changed since the run began\n  run the command again to use it")
        # The gates' thresholds come from compressed frames. Beside a photograph, any chunk would look blurred.
        first = card.tiling.join({key: _compressed(frame, dataset.template, key) for key, frame in views.items()})
    else:
        views = dataset.episode(entry.episode).views(history(entry.start_frame, context, card.steps_per_frame or 1))
        tiled = card.tiling.join(views)
        first = tiled[-1:]
    return {"context": tiled, "first": first} | {camera: frames[-1:] for camera, frames in views.items()}


def new_scene_of(entry: Entry) -> Scene:
    """Return the files of the new scene that an entry starts in, or none."""
    if entry.scene is None:
        return {}
    scene = read_scene(open_store(entry.scene))
    if scene_id(scene) != entry.scene_id:
        raise InputError(f"{entry.scene} has changed since the run began\n  run the command again to use it")
    return scene


def _compressed(frame: Frames, template: DatasetSpec, camera: str) -> Frames:
    return Clip.of(encode(frame, template.fps, template.encoding(camera)), 1).read()


def _decode_start_image(location: str, data: bytes, card: Card, dataset: Dataset) -> Frames:
    """An image, or a video's last frame, with the cameras already tiled as the card says."""
    start_image = read_start_image(location, data)
    height, width = start_image.shape[1:3]
    if len(dataset.schema.cameras) > 1 and not _has_aspect(start_image, card.height, card.width):
        raise InputError(
            f"{location} is {width}x{height}, and the model's frame is {card.width}x{card.height}\n"
            "  a start image must hold every camera, tiled as in the model's card; or give one image for each camera"
        )
    return resize(start_image, card.height, card.width)


def _decode_view(location: str, data: bytes, camera: Camera) -> Frames:
    """One camera's image, or its video's last frame, at that camera's size."""
    image = read_start_image(location, data)
    if not _has_aspect(image, camera.height, camera.width):
        height, width = image.shape[1:3]
        raise InputError(
            f"{location} is {width}x{height}, and {camera.key} is {camera.width}x{camera.height}\n"
            "  crop it as that camera's video was cropped"
        )
    return resize(image, camera.height, camera.width)


def _has_aspect(image: Frames, height: int, width: int) -> bool:
    image_height, image_width = image.shape[1:3]
    return bool(abs((image_width / image_height) / (width / height) - 1) < MAX_ASPECT_ERROR)
