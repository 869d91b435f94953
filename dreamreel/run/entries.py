"""What to generate: for each entry a start frame, a prompt and a seed."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from dreamreel.config import MAX_ENTRIES, RunConfig
from dreamreel.curate.batch import Item, find_start_image, read_batch, read_start_image
from gen.card import Card
from gen.chain import history
from reelkit.episode import Frames, Views
from reelkit.errors import InputError
from reelkit.hashing import digest, seed_from
from reelkit.lerobot.layout import DatasetSpec
from reelkit.lerobot.reader import Dataset
from reelkit.storage.locations import read_file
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
    start_state: tuple[float, ...] | None = None  # in that image, if known
    instruction: str | None = None  # what a batch file asks for in place of the real episode's task
    input_video: str | None = None  # the start image, as typed in the batch file
    user_keys: dict[str, Any] | None = None  # the batch file's other keys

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
        task = episode.frame_tasks[start_frame] if episode.frame_tasks else episode.task
        return Entry(task, card.prompt(task), seed_from(seed, index), number, start_frame)

    return [entry(index) for index in range(count)]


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
    start_image = find_start_image(item.input_video, str(config.entries))
    data = read_file(start_image)
    _decode_start_image(start_image, data, card, dataset)
    return Entry(
        task,
        prompt=card.prompt(task if card.prompts else item.prompt),
        seed=seed,
        start_image=start_image,
        start_image_id=digest(data),
        start_state=item.start_state,
        input_video=item.input_video,
        user_keys=item.extra or None,
    )


def start_of(entry: Entry, dataset: Dataset, card: Card, context: int) -> Views:
    """Return each camera's real start frame; that frame tiled, as `first`; and the first chunk's tiled `context`."""
    if entry.episode is None:
        assert entry.start_image
        data = read_file(entry.start_image)
        if digest(data) != entry.start_image_id:
            raise InputError(f"{entry.start_image} has changed since the run began\n  run the command again to use it")
        tiled = _decode_start_image(entry.start_image, data, card, dataset)
        views = card.tiling.split(tiled, dataset.schema.cameras)
        # The gates' thresholds come from compressed frames. Beside a photograph, any chunk would look blurred.
        first = card.tiling.join({key: _compressed(frame, dataset.template, key) for key, frame in views.items()})
    else:
        views = dataset.episode(entry.episode).views(history(entry.start_frame, context, card.steps_per_frame or 1))
        tiled = card.tiling.join(views)
        first = tiled[-1:]
    return {"context": tiled, "first": first} | {camera: frames[-1:] for camera, frames in views.items()}


def _compressed(frame: Frames, template: DatasetSpec, camera: str) -> Frames:
    return Clip.of(encode(frame, template.fps, template.encoding(camera)), 1).read()


def _decode_start_image(location: str, data: bytes, card: Card, dataset: Dataset) -> Frames:
    """An image, or a video's last frame, with the cameras already tiled as the card says."""
    start_image = read_start_image(location, data)
    height, width = start_image.shape[1:3]
    aspect_error = abs((width / height) / (card.width / card.height) - 1)
    if len(dataset.schema.cameras) > 1 and aspect_error >= MAX_ASPECT_ERROR:
        raise InputError(
            f"{location} is {width}x{height}, and the model's frame is {card.width}x{card.height}\n"
            "  a start image must hold every camera, tiled as in the model's card"
        )
    return resize(start_image, card.height, card.width)
