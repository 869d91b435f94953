"""Both pages, opened from a folder in a real browser."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from dreamreel.config import RunConfig
from dreamreel.report.compare import compare
from dreamreel.run.driver import run
from dreamreel.run.overview import report
from gen.load import load_model
from reelkit.video.encoding import PREVIEW, encode
from tests.factories import numbered

MARKUP = "</script><img src=x onerror=alert(1)>"
PLAYING = (
    "[...document.querySelectorAll('dialog video')].slice(0, 2).filter(video => video.currentTime > 0.2).length == 2"
)


@pytest.fixture
def page(lacking):
    if not (chromium := shutil.which("chromium")):
        lacking("needs chromium on the PATH")
    problems = []
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
        page = playwright.chromium.launch(executable_path=chromium, args=quiet).new_page()
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: problems.append(dialog.message) or dialog.dismiss())
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
        yield page
    assert problems == []


def fits_a_phone(page):
    page.set_viewport_size({"width": 375, "height": 700})
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


class BlackOnce:
    def __init__(self, *settings):
        self.model, self.made = load_model(*settings), 0
        self.reconstruct = self.model.reconstruct

    def generate(self, *chunk):
        self.made += 1
        frames = self.model.generate(*chunk)
        frames[1:, :, :64] *= self.made != 1
        return frames


def test_a_runs_page_copied_from_s3_filters_plays_and_follows(page, real, tmp_path, inline, minio):
    run(RunConfig(dataset=real, out="s3://lab/page", entries=3), BlackOnce)
    videos = []
    page.on("request", lambda request: request.url.endswith(".mp4") and videos.append(request.url))
    page.goto(Path(report("s3://lab/page", tmp_path)).as_uri())
    expect(page.locator("h1")).to_contain_text("audit passed")
    page.select_option("#task", "close the drawer")
    expect(page.locator(".card:visible")).to_have_count(2)
    assert videos == []
    page.locator(".card").first.press("Enter")
    page.wait_for_function(PLAYING)
    expect(page.locator("dialog")).to_contain_text("Rejected attempts")
    expect(page.locator(".still")).to_have_count(6)
    page.get_by_label("frame", exact=True).fill("40")
    expect(page.locator(".cursor").first).to_have_attribute("transform", "translate(40)")
    page.keyboard.press("Escape")
    expect(page.locator("dialog video")).to_have_count(0)
    assert fits_a_phone(page)


def test_an_unfinished_run_has_a_page_too(page, real, tmp_path, inline):
    run(RunConfig(dataset=real, out=str(tmp_path), chunks=2, gates=False, until="generate"))
    page.goto(Path(report(tmp_path)).as_uri())
    expect(page.locator("h1")).to_contain_text("not finished")
    page.locator(".card").first.click()
    expect(page.locator("dialog video")).to_have_count(2)


def test_a_trials_cameras_play_together_and_its_text_stays_text(page, tmp_path):
    (tmp_path / "clip.mp4").write_bytes(encode(numbered(0, range(200)), 20, PREVIEW))
    rows = [
        f"{policy},{MARKUP},{n},0,{n % 2},clip.mp4,clip.mp4,gone.mp4,{MARKUP}"
        for policy in ("B0", "B2")
        for n in range(30)
    ]
    (tmp_path / "trials.csv").write_text(
        "\n".join(["policy,task,layout,seed,success,video_a,video_b,video_c,instruction", *rows])
    )
    page.goto(Path(compare(tmp_path / "trials.csv", tmp_path / "out").page).as_uri())
    expect(page.locator(".cell.success")).to_have_count(30)
    page.locator(".cell").nth(1).click()
    page.wait_for_function(PLAYING)
    expect(page.locator("dialog")).to_contain_text("video_c: the video is missing")
    expect(page.locator("#heading")).to_have_text(f"B0: {MARKUP}")
    page.keyboard.press("Escape")
    assert page.locator("img").count() == 0 and fits_a_phone(page)
