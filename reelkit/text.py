"""Tables for a terminal, a log or a Markdown file."""

import re
from collections.abc import Iterable, Sequence


def cell(value: object) -> str:
    if value is None:
        return "-"
    text = f"{value:.3g}" if isinstance(value, float) else str(value)
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)  # a task's text may not steer the terminal


def text_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [list(header), *([cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def markdown_text(value: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$!#])", r"\\\1", cell(value))


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [map(markdown_text, header), ["---"] * len(header), *(map(markdown_text, row) for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
