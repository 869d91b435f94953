"""The lists of settings in `--help` and in the docs, made from the descriptions in dreamreel/config.py.

`python -m dreamreel.settings_help docs/*.md` rewrites the table between each pair of lines such as these:

    <!-- settings: run -->
    <!-- end of settings -->
"""

import json
import re
import sys
from pathlib import Path

from dreamreel.config import FinetuneConfig, IdmConfig, RunConfig, load_config
from dreamreel.settings import Setting, describe, format_number

CONFIGS: dict[str, type] = {"run": RunConfig, "plan": RunConfig, "finetune": FinetuneConfig, "idm train": IdmConfig}
MAX_BOUND_SHOWN = 10**6  # a higher upper bound only guards against overflow

_TABLE = re.compile(r"(<!-- settings: ([a-z ]+) -->\n).*?(<!-- end of settings -->)", re.DOTALL)


def help_rows(command: str) -> list[tuple[str, str]]:
    """Return each setting of a command as `key=default`, with its description."""
    return [
        (f"{setting.name}={_as_typed(setting.default)}", setting.plain_text + _bounds(setting))
        for setting in describe(CONFIGS[command]).values()
    ]


def settings_table(command: str) -> str:
    """Return a command's settings as a Markdown table. For `run`, it also shows what the `full` preset changes."""
    full = load_config(RunConfig, "full") if CONFIGS[command] is RunConfig else None
    lines = ["| Key | Default | Meaning |", "|---|---|---|"]
    for setting in describe(CONFIGS[command]).values():
        default = _as_typed(setting.default)
        shown = "" if default == "null" else f"`{default}`"
        if full and (in_full := _as_typed(getattr(full, setting.name))) != default:
            shown += f"; in `full`, `{in_full}`"
        lines.append(f"| `{setting.name}` | {shown} | {setting.markdown}{_bounds(setting)} |")
    return "\n".join(lines) + "\n"


def with_current_tables(page: str) -> str:
    """Return the text of a Markdown page, with each marked table of settings written again."""
    return _TABLE.sub(lambda match: match[1] + settings_table(match[2]) + match[3], page)


def _as_typed(value: object) -> str:
    """Write a value as it is typed after `key=`."""
    if isinstance(value, str):
        return value
    return "null" if value in ((), []) else json.dumps(value)


def _bounds(setting: Setting) -> str:
    if setting.bounds is None or setting.bounds[1] > MAX_BOUND_SHOWN:
        return ""
    lowest, highest = map(format_number, setting.bounds)
    return f" From {lowest} to {highest}."


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        path.write_text(with_current_tables(path.read_text(encoding="utf-8")), encoding="utf-8")
