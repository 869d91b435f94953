import csv
import json

import numpy as np
import pytest

from dreamreel.report.compare import compare
from dreamreel.report.statistics import holm, stratified_difference, wilson
from reelkit.errors import InputError

TRIALS = "policy,task,layout,seed,success\nB0,open,1,0,1\nB0,open,2,0,0\nB2,open,1,0,1\nB2,open,2,0,1\n"


def compared(folder, text, **options):
    folder.mkdir(exist_ok=True)
    (folder / "trials.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return compare(folder / "trials.csv", folder / "out", **options)


def test_a_published_table_is_reproduced(public_data, tmp_path, cli):
    rows = json.loads(
        cli("compare", public_data / "probe/counts.csv", "--out", tmp_path, "--baseline", "100k", "--json")[1]
    )
    tested = [row for row in rows if row["policy"] == "40k"]
    expected = list(csv.reader((public_data / "probe/expected.csv").read_text().splitlines()))[1:]
    assert [[r["task"], f"{100 * r['low']:.0f}", f"{100 * r['high']:.0f}", f"{r['p']:.3f}"] for r in tested] == expected
    assert sum(row["p"] < 0.05 for row in tested) == 4
    assert [row["task"] for row in tested if row["p_holm"] < 0.05] == ["close_full"]


def test_the_statistics_agree_with_independent_ones():
    # Newcombe (1998), the score method for one proportion.
    assert wilson((81, 263)) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert wilson((0, 20)) == pytest.approx((0, 0.1611), abs=1e-4)
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])
    # Newcombe (1998), 56/70 against 48/80.
    assert stratified_difference([((56, 70), (48, 80))])[:3] == pytest.approx((0.2, 0.0524, 0.3339), abs=1e-4)


def test_the_overall_interval_covers_and_is_not_fooled_by_easy_tasks():
    assert stratified_difference([((90, 100), (9, 10)), ((1, 10), (10, 100))])[0] == pytest.approx(0)
    rng = np.random.default_rng(0)
    rates = [0.05, 0.3, 0.5, 0.85]
    draws = [
        stratified_difference([((rng.binomial(15, p + 0.1), 15), (rng.binomial(15, p), 15)) for p in rates])
        for _ in range(500)
    ]
    assert 0.93 < np.mean([low <= 0.1 <= high for _, low, high, _ in draws]) < 0.995


@pytest.mark.parametrize(
    "text",
    [
        TRIALS.replace(",", ";"),
        TRIALS.replace(",", "\t"),
        "\ufeff" + TRIALS.replace("\n", "\r\n"),
        TRIALS.replace(",1\n", ",TRUE\n").replace(",0\n", ", no\n"),
        "Results, week 3\n,,,,\n" + TRIALS.replace("policy,task", "Policy, TASK").replace("\nB2", "\n\n,,,,\nB2"),
        "\n".join(json.dumps(row | {"success": row["success"] == "1"}) for row in csv.DictReader(TRIALS.splitlines())),
        "policy,task,successes,trials\nB0,open,1,2\nB2,open\xa0,2.0,2\n",
    ],
)
def test_files_as_people_save_them_give_the_same_result(tmp_path, text):
    assert compared(tmp_path / "saved", text).rows == compared(tmp_path / "clean", TRIALS).rows


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TRIALS + "B0,open,2,0,1\n", "line 6 repeats line 3"),
        ("policy,task,successes,trials\nB0,open,16,15\n", "line 2 has 16 successes in 15"),
        ("policy;task;successes;trials\nB0;open;1;1.000\n", "whole number"),
        (TRIALS + "B0,open,3,0,0.5\n", 'line 6 has success "0.5"'),
        (TRIALS + "B0,open,3,0,\n", "line 6 has no success"),
        (TRIALS + "b0,open,3,0,1\n", "spell them alike"),
        (TRIALS + "B0,open.,3,0,1\n", "spell them alike"),
        (TRIALS + "B0,open, slowly,3,0,1\n", "more cells"),
        (TRIALS.encode("utf-16"), "UTF-8"),
        ("a,b\n1,2\n", "no header"),
        (TRIALS.replace(",", "|"), "commas, semicolons or tabs"),
        ("policy,task,successes,trials\nB0,open,1,2E+00\n", "line 2 has trials .* exponent"),
        ("policy,task,success,task\n", "two columns called task"),
        ('Title\npolicy,task,success,setup\nB0,open,1,"old\nB2,open,0,new\n', "line 3, is not valid CSV"),
        ('[\n{"policy": "B0"}\n]', "one trial on each line"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused_with_its_line(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        compared(tmp_path, text)
    assert not (tmp_path / "out").exists()


def test_contrasts_and_unequal_conditions_are_reported(tmp_path):
    text = "policy,task,successes,trials,setup\nB0,a,5,20,old\nB2-x,a,10,20,new\nB4,a,27,30,new\n"
    result = compared(tmp_path, text, contrasts=["B4 - B2-x"])
    assert [(c.policy, c.against, round(c.difference, 2)) for c in result.contrasts[:2]] == [
        ("B4", "B2-x", 0.4),
        ("B2-x", "B0", 0.25),
    ]
    assert "numbers of trials" in result.warnings[0] and "setup differs" in result.warnings[1]


def test_a_trials_videos_are_copied_but_other_files_are_not(tmp_path):
    (tmp_path / "left.mp4").write_bytes(b"video")
    (tmp_path / "notes.txt").write_bytes(b"private")
    compared(tmp_path, "policy,task,success,video_left,videos\nB0,open,1,left.mp4,notes.txt;gone.mp4\n")
    assert [path.read_bytes() for path in (tmp_path / "out/videos").iterdir()] == [b"video"]
    assert 'data-trial="0"' in (tmp_path / "out/index.html").read_text()


def test_text_stays_text(tmp_path):
    compared(tmp_path, TRIALS.replace("open", "=1+1|</script><img src=x>"))
    assert list(csv.reader((tmp_path / "out/table.csv").open()))[1][0].startswith("'=1+1")
    assert all("<img src=x>" not in (tmp_path / "out" / name).read_text() for name in ("index.html", "table.md"))
