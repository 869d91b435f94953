"""Tables for a terminal, a log or a Markdown file. A user's text is never read as markup."""

import re
from collections.abc import Iterable, Sequence

COLUMN_GAP = "  "
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_MARKDOWN_CHARACTERS = re.compile(r"([\\`*_\[\]<>|&~$!#])")


def cell(value: object) -> str:
    """Return a value as one line of text: `-` for None, and three significant digits for a float."""
    if value is None:
        return "-"
    text = f"{value:.3g}" if isinstance(value, float) else str(value)
    return _CONTROL_CHARACTERS.sub(" ", text)  # or a task's text could send commands to the terminal


def text_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a table whose columns line up in a terminal, where a Korean or Chinese character is two cells wide."""
    from rich.cells import cell_len, set_cell_size  # not at the top: `make gpu` imports this module without rich

    body = [[cell(value) for value in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(header, *body, strict=True)]
    rule = ["-" * width for width in widths]
    return "\n".join(COLUMN_GAP.join(map(set_cell_size, line, widths)).rstrip() for line in (header, rule, *body))


def markdown_text(value: object) -> str:
    """Return a value as Markdown that shows it literally."""
    return _MARKDOWN_CHARACTERS.sub(r"\\\1", cell(value))


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table that shows each value literally."""
    rule = ["---"] * len(header)
    return "".join(f"| {' | '.join(map(markdown_text, line))} |\n" for line in (header, rule, *rows))
