"""How long a run's page takes to open in Chromium at 1,440 rollouts: those of the run given, repeated."""

import argparse
import shutil
import tempfile
import time
from itertools import cycle, islice

from playwright.sync_api import sync_playwright

from dreamreel.config import RunConfig
from dreamreel.locations import find_dataset
from dreamreel.run.driver import run
from dreamreel.run.manifest import read_manifest
from dreamreel.run.overview import write_report
from dreamreel.run.status import REPORT, read_rollouts
from dreamreel.run.summary import summarise
from reelkit.storage.folder import Folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?", help="a local run on the sandbox; a pilot is made if there is none")
    source = parser.parse_args().run
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        if source:
            shutil.copytree(source, folder, dirs_exist_ok=True)
        else:
            run(RunConfig(out=folder))
        store = Folder(folder)
        manifest = read_manifest(store)
        rules, states = read_rollouts(store, manifest)
        states = list(islice(cycle(states), 1440))
        write_report(store, store, rules, states, summarise(manifest, states), find_dataset("sandbox"), None)

        quiet = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        page, asked = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet).new_page(), []
        page.on("request", lambda request: asked.append(request.url))
        started = time.monotonic()
        page.goto(store.path(REPORT).as_uri())
        page.get_by_text("1440 of 1440").wait_for()
        videos = sum(url.endswith(".mp4") for url in asked)
        print(f"opened in {time.monotonic() - started:.2f} s, having asked for {videos} videos")


if __name__ == "__main__":
    main()
