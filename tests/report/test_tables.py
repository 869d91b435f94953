from reelkit.text import markdown_table, text_table


def test_korean_text_takes_two_cells_for_each_character():
    assert text_table(["task", "n"], [["서랍 열기", 1], ["open", None]]).splitlines() == [
        "task       n",
        "---------  -",
        "서랍 열기  1",
        "open       -",
    ]


def test_a_users_text_is_not_markup():
    assert text_table(["task"], [["[bold]007[/] :smile:\x1b"]]).endswith("\n[bold]007[/] :smile:")
    assert markdown_table(["task"], [["a|*b*"]]) == "| task |\n| --- |\n| a\\|\\*b\\* |\n"
