"""One small job, and what is compared between its runs."""

from dreamreel.config import RunConfig
from dreamreel.run.status import status
from reelkit.storage.locations import open_store

JOB = {"entries": 8, "chunks": 5, "until": "export"}


def words(real, out):
    return f"dataset={real}", f"out={out}", *(f"{key}={value}" for key, value in JOB.items())


def command(real, out, *more):
    return "dreamreel", "run", "pilot", *words(real, out), *more


def config(real, out, **settings):
    return RunConfig(dataset=real, out=str(out), **JOB | settings)


def exported(out):
    store = open_store(status(out).dataset)
    return {key: store.read(key) for key in store.sizes()}


def chunk_records(out):
    store = open_store(out)
    keys = [key for key in store.sizes("rollouts") if key.endswith(".json") and "/real-" not in key]
    return {key: store.read(key) for key in keys}


def result(out):
    return exported(out), chunk_records(out).keys()
