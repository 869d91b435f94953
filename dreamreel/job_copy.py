"""`ray job submit --working-dir` runs a job in a temporary copy of that folder."""

import re

_JOB_COPY = re.compile(r"^.*/working_dir_files/[^/]*(/|$)")
JOB_COPY_ADVICE = (
    "  this job runs in Ray's copy of the working directory, without what .gitignore lists, such as data/ and models/\n"
    '  name those by absolute paths, such as dataset="$PWD/data/real"'
)


def is_in_job_copy(location: str) -> bool:
    return bool(_JOB_COPY.match(location))


def as_submitted(location: str) -> str:
    """Return a location in the copy as a path from the working directory, which outlasts it; any other as it is."""
    return _JOB_COPY.sub("", location)
