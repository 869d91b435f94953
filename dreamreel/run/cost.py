"""What a run will cost, and whether its chunks are enough."""

import math
from dataclasses import dataclass

from dreamreel.run.plan import Plan
from dreamreel.run.status import status
from gen.families import family_of
from reelkit.errors import InputError
from reelkit.progress import duration

BYTES_PER_PIXEL = 0.35  # stored, for each generated pixel


@dataclass(frozen=True)
class Cost:
    entries: int
    chunks: int  # at most, before retries
    spare_chunks: int  # the ceiling on what retries may add
    seconds_per_chunk: float
    gpu_hours: float
    spare_gpu_hours: float
    gigabytes: float
    basis: str
    device: str  # what the hours are of: GPU or CPU
    short_entries: int  # whose real episodes last longer than `chunks` can
    chunks_needed: int  # to last as long as every entry's real episode

    def __str__(self) -> str:
        size = f"{self.gigabytes:,.1f} GB" if self.gigabytes >= 1 else f"{max(1, round(self.gigabytes * 1000))} MB"
        lines = (
            f"{self.entries:,} entries, at most {self.chunks:,} chunks: "
            f"{duration(max(1, self.gpu_hours * 3600))} of {self.device} time, and {size}\n"
            f"retries may add at most {self.spare_chunks:,} chunks, or {duration(self.spare_gpu_hours * 3600)}\n"
            f"{self.seconds_per_chunk:.3g} s a chunk, {self.basis}"
        )
        if not self.short_entries:
            return lines
        return (
            f"{lines}\n{self.short_entries:,} of the {self.entries:,} entries have too few chunks to last as long as "
            f"their real episodes, and may end unfinished\n  chunks={self.chunks_needed} is enough for all"
        )


def cost_of(plan: Plan) -> Cost:
    """Return a run's cost: measured if the setting `pilot` names a run, and otherwise estimated."""
    config = plan.config
    card = plan.card
    if config.pilot:
        pilot = status(config.pilot)
        if pilot.seconds_per_chunk is None:
            raise InputError(f"the pilot at {config.pilot} has made no chunk yet")
        if pilot.sampler != config.sampler or not plan.is_model(pilot.model):
            raise InputError(
                f"the pilot at {config.pilot} used another model or sampler, so its pace says nothing here"
            )
        seconds = pilot.seconds_per_chunk
        chunk_bytes = pilot.bytes_per_chunk
        device = "GPU" if pilot.device == "cuda" else "CPU"
        basis = f"measured in {config.pilot}, on a {device}"
    else:
        pixels = card.frames * card.width * card.height
        seconds, basis = family_of(card).estimate(card)
        chunk_bytes = pixels * BYTES_PER_PIXEL
        device = "GPU" if family_of(card).needs_gpu else "CPU"
    chunks = len(plan.entries) * config.chunks
    spare_chunks = len(plan.entries) * config.spare_chunks
    needed = _chunks_needed(plan)
    return Cost(
        entries=len(plan.entries),
        chunks=chunks,
        spare_chunks=spare_chunks,
        seconds_per_chunk=seconds,
        gpu_hours=chunks * seconds / 3600,
        spare_gpu_hours=spare_chunks * seconds / 3600,
        gigabytes=chunks * chunk_bytes / 1e9,
        basis=basis,
        device=device,
        short_entries=sum(count > config.chunks for count in needed),
        chunks_needed=max(needed),
    )


def _chunks_needed(plan: Plan) -> list[int]:
    """For each entry: enough to last as long as its real episode does, or a typical one for a start image."""
    dataset = plan.dataset
    lengths = dict(zip(dataset.numbers, map(len, dataset.episodes), strict=True))
    typical = sorted(lengths.values())[len(lengths) // 2]
    steps_per_chunk = (plan.card.frames - plan.config.context) * (plan.card.steps_per_frame or 1)
    left = [(typical if e.episode is None else lengths[e.episode]) - 1 - e.start_frame for e in plan.entries]
    return [math.ceil(steps / steps_per_chunk) for steps in left]
