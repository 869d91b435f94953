"""The columns of numbers that a set of demos offers, and the names of their dimensions."""

from collections.abc import Mapping, Sequence

from reelkit.columns import Part, joined_names, numbered_names, short_name, sources, spans_of
from reelkit.robomimic.demos import ACTIONS, Demo, usual_arrays


def column_widths(demos: Sequence[Demo]) -> dict[str, int]:
    """Return the arrays that a state or an action can be made from, each with the width that most demos give it."""
    return {path: array.width for path, array in usual_arrays(demos, lambda _, array: array.is_column).items()}


class Columns:
    """The columns of a set of demos. Each has named groups of named dimensions: one, if nothing is known of it."""

    def __init__(self, demos: Sequence[Demo]) -> None:
        self.widths = column_widths(demos)
        self._groups: dict[str, Mapping[str, Sequence[str]]] = {
            path: {short_name(path): numbered_names(path, width)} for path, width in self.widths.items()
        }
        environments = dict.fromkeys(demo.recording.environment for demo in demos)
        layouts = (environment.action_groups(self.widths[ACTIONS]) for environment in environments)
        if known := next(filter(None, layouts), None):
            self._groups[ACTIONS] = known

    def names(self, parts: Sequence[Part]) -> list[str]:
        """Return the name of each dimension of a state or an action."""
        names = {path: [name for group in groups.values() for name in group] for path, groups in self._groups.items()}
        return joined_names(parts, names)

    def modality(self, parts: Sequence[Part]) -> dict[str, dict[str, int]]:
        """Return the entries of GR00T's modality.json for a state or an action. Zeros get none."""
        labels = {path: [label for label in groups for _ in groups[label]] for path, groups in self._groups.items()}
        return spans_of([labels[column][index] if column else None for column, index in sources(parts)])
