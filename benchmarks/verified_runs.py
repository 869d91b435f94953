"""Whole runs in robosuite, with and without `simulator=`. A separate script replays what each one exports.

The models have seen only the bed's training episodes. The entries are the first frames of its test scenes.
"""

import argparse
import os
import shutil

from benchmarks import CACHE
from benchmarks import robosuite as bed
from benchmarks.idm.beds import in_robosuite
from benchmarks.idm.designs import fused, trained
from benchmarks.robosuite.environment import robosuite_python
from dreamreel.config import RunConfig
from dreamreel.run.driver import run
from dreamreel.simulators.scene import scene_of, write_scene
from reelkit.lerobot.reader import open_dataset
from reelkit.serialization import to_json
from reelkit.storage.folder import Folder
from reelkit.text import text_table
from reelkit.video.images import encode_image

CHUNKS = 4  # of 32 new frames, which outlast the longest demonstration


def write_batch(unseen, folder):
    """Write each episode's start as `dreamreel scenes` writes a new scene, and return the batch file."""
    items = []
    for number, episode in unseen.numbered.items():
        write_scene(scene_of(number, episode, unseen), folder.child(f"{number}/scene"))
        images = {camera: f"{number}/{camera}.png" for camera in episode.videos}
        for camera, (frame,) in episode.views([0]).items():
            folder.write(images[camera], encode_image(frame))
        start = {"input_video": images, "start_state": episode.state[0].tolist()}
        items.append({"prompt": episode.task, **start, "dreamreel": {"scene": f"{number}/scene"}})
    folder.write("batch.json", to_json(items))
    return folder.where("batch.json")


def row(name, part, config):
    status = run(config)
    actions = {episode.origin.entry: episode.action for episode in open_dataset(status.dataset).episodes}
    solved = sum(bed.replayed(part, [actions.get(entry) for entry in range(status.entries.total)]))
    return name, f"{len(actions)} of {status.entries.total}", solved, status.chunks, status.chunks / solved


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true", help="the tuning scenes; choose settings with this only")
    part = "tuning" if parser.parse_args().tuning else "test"
    os.environ["MUJOCO_GL"] = "osmesa"

    (training,) = in_robosuite(part)
    idm = trained(fused(), training.dataset, seed=0, **training.settings)
    folder = CACHE / f"verified-runs-{part}"
    shutil.rmtree(folder / "scenes", ignore_errors=True)
    shared = {
        "dataset": training.dataset.location,
        "model": str(bed.miniature()),
        "idm": str(idm.folder),
        "entries": write_batch(bed.dataset(part), Folder(folder / "scenes")),
        "out": str(folder / "run"),  # the rows share their chunks
        "chunks": CHUNKS,
        "stop": "done",
        "until": "export",
        "force": True,  # the audit is not what is measured
    }
    settings = {
        "gates=false": {"gates": False},
        "the default gates": {},
        "simulator=robosuite": {"simulator": "robosuite", "simulator_python": str(robosuite_python())},
    }
    rows = [row(name, part, RunConfig(**shared, **own)) for name, own in settings.items()]
    print(text_table(("", "exported", "solve their task", "chunks", "chunks for each that does"), rows), "\n")
    for name, outcomes in bed.reference_rows(part).items():
        print(f"{name}: {sum(outcomes)} of {len(outcomes)}")


if __name__ == "__main__":
    main()
