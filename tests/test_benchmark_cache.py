"""A cached result is made once, is never half there, and belongs to the code that made it."""

import pytest

from benchmarks.robosuite import caching, recordings, replay, world_model


def test_code_counts_and_its_explanations_do_not(tmp_path, monkeypatch):
    monkeypatch.setattr(caching, "ROOT", tmp_path)

    def hash_of(source):
        (tmp_path / "code.py").write_text(source)
        return caching.code_hash("code.py")

    plain = hash_of("def f():\n    return 1\n")
    assert hash_of('"""A module."""\ndef f():\n    """One."""\n    return (1)  # not two\n') == plain
    assert hash_of("def f():\n    return 2\n") != plain


def test_every_file_that_a_key_names_exists():
    lists = recordings.RECORDING_CODE, recordings.CONVERSION_CODE, replay.REPLAY_CODE
    lists += world_model.TRAINING_CODE, world_model.GENERATING_CODE
    assert len({caching.code_hash(*patterns) for patterns in lists}) == len(lists)


@pytest.mark.parametrize(("resumes", "files"), [(False, ["second"]), (True, ["first", "second"])])
def test_interrupted_work_is_not_taken_for_a_result(tmp_path, monkeypatch, resumes, files):
    monkeypatch.setattr(caching, "CACHE", tmp_path)
    names = iter(["first", "second"])

    def make(folder):
        name = next(names)
        folder.mkdir(exist_ok=True)
        (folder / name).touch()
        if name == "first":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        caching.cached("result", "key", make, resumes)
    for _ in range(2):
        assert sorted(path.name for path in caching.cached("result", "key", make, resumes).iterdir()) == files
