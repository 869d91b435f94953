"""The columns besides `task_index` that hold an episode's instruction. GR00T reads those, and not `task_index`."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dreamreel.curate.batch import source_of
from reelkit.episode import Episode
from reelkit.hashing import digest
from reelkit.lerobot import modality
from reelkit.lerobot.reader import Dataset
from reelkit.lerobot.tables import is_text

_NUMBERS_TASKS = re.compile(r"annotation\..*|(.*[._])?task_index")
_NAMES_AN_INSTRUCTION = re.compile(r"annotation\..*|.*instruction.*|prompt|task")

Texts = list[str | None]  # one for each row; None where it has none


def task_columns(dataset: Dataset) -> list[str]:
    """Return the extra columns whose numbers are positions in the dataset's list of tasks."""
    spec = dataset.template
    annotations = _annotations(dataset)

    def numbers_tasks(key: str) -> bool:
        if key in spec.lookup_tables or not (key in annotations or _NUMBERS_TASKS.fullmatch(key)):
            return False
        columns = [episode.extras[key] for episode in dataset.episodes]
        is_integer = pa.types.is_integer(columns[0].type) and "int" in spec.features[key]["dtype"]
        return is_integer and all((pc.max(column).as_py() or 0) < len(spec.tasks) for column in columns)

    return [key for key in spec.extras if numbers_tasks(key)]


def _annotations(dataset: Dataset) -> set[str]:
    entries = modality.entries(dataset.template.modality)
    return {modality.original_key(*name, entry) for name, entry in entries.items() if name[0] == "annotation"}


def as_texts(column: Any, dataset: Dataset) -> Texts:
    """Return a column of texts, or of numbers of the dataset's tasks, as texts. A negative number means no task."""
    values: list[Any] = column.to_pylist()
    if is_text(column.type):
        return values
    return [None if number is None or number < 0 else dataset.template.tasks[number] for number in values]


class InstructionColumns:
    """Gives synthetic episodes the instruction columns of a real dataset.

    A column that says something other than the task, such as its name or a paraphrase, gets what real episodes agree
    on: the continued one, else those of the same task, else all. If they do not agree, it gets the task.
    """

    def __init__(self, real: Dataset) -> None:
        self._real = real
        annotations = _annotations(real)
        self.columns = task_columns(real) + [
            key
            for key in real.template.extras
            if is_text(real.episodes[0].extras[key].type)
            and (key in annotations or _NAMES_AN_INSTRUCTION.fullmatch(key))
        ]
        self.template = real.template.keeping(self.columns)  # for a dataset of synthetic episodes

    @property
    def fingerprint(self) -> str:
        """A hash of the template, and of all that `fill` takes from the real episodes."""
        texts = [digest(self._texts(episode, key)) for key in self.columns for episode in self._real.episodes]
        return digest(self.template.fingerprint, texts)

    def fill(self, episode: Episode) -> Episode:
        """Return the episode with these columns as its only extras. They hold texts, which the writer numbers."""
        source = source_of(episode, self._real)
        num_real = episode.origin.real_frames if source else 0
        extras = {}
        for key in self.columns:
            real_texts = self._texts(source, key) if source else []
            tasks = episode.tasks[num_real:]
            by_task = {task: self._text(key, task, source, episode.origin.start_frame) for task in set(tasks)}
            extras[key] = pa.array(real_texts[:num_real] + [by_task[task] for task in tasks], pa.string())
        return replace(episode, extras=extras)

    def _text(self, key: str, task: str, source: Episode | None, start_frame: int) -> str | None:
        by_task = self._texts_by_task[key]
        if all(texts == {real_task} for real_task, texts in by_task.items()):
            return task
        groups: list[Iterable[str | None]] = []
        if source and source.tasks[start_frame] == task:
            groups.append(self._texts(source, key)[start_frame:])
        groups.append(by_task.get(task, ()))
        if len(by_task) > 1:  # with one real task, a paraphrase of it would look like a constant
            groups.append(set().union(*by_task.values()))
        agreed = (texts.pop() for texts in map(set, groups) if len(texts) == 1)
        return next(agreed, task)

    @cached_property
    def _texts_by_task(self) -> dict[str, dict[str, set[str | None]]]:
        """For each column, the texts that it has in the real rows of each task."""
        found: dict[str, dict[str, set[str | None]]] = {key: defaultdict(set) for key in self.columns}
        for key in self.columns:
            for episode in self._real.episodes:
                for task, text in set(zip(episode.tasks, self._texts(episode, key), strict=True)):
                    found[key][task].add(text)
        return found

    def _texts(self, episode: Episode, key: str) -> Texts:
        return as_texts(episode.extras[key], self._real)
