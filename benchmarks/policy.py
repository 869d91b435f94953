"""A small behaviour-cloning policy with action chunks: trained on a LeRobot dataset, and tried in the sandbox."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from dreamreel.sandbox.record import TEMPLATE
from dreamreel.sandbox.scene import TASKS, Scene
from dreamreel.sandbox.simulator import SIZE, Simulator
from reelkit.training.loop import Stage, fit
from reelkit.training.weights import mixed_precision

CHUNK, PLAYED = 16, 8  # actions predicted at a time, and how many of them are played before looking again
PATIENCE = 240  # steps; nearly twice what a demonstration takes
WIDTH, BATCH, SHIFT = 192, 64, 2  # the last in pixels
STATE_NOISE = 0.5  # standard deviations, or the policy would steer by its joints and not look
CAMERAS = [camera.key for camera in TEMPLATE.cameras]


class Policy(nn.Module):
    def __init__(self, state, action):
        """Normalised by the training set's own statistics, as lerobot's policies are."""
        super().__init__()
        for name, values in ("state", state), ("action", action):
            self.register_buffer(f"{name}_mean", values.mean(dim=0))
            self.register_buffer(f"{name}_scale", values.std(dim=0).clamp(min=1e-4))
        self.eye = nn.Sequential(
            nn.Conv2d(3, 32, 4, stride=4), nn.ReLU(),
            nn.Conv2d(32, 48, 3, stride=2, padding=1), nn.ReLU(),
            nn.Conv2d(48, 48, 3, padding=1), nn.ReLU(),
            nn.Conv2d(48, 32, 3, stride=2, padding=1), nn.ReLU(),
        ).to(memory_format=torch.channels_last)  # fmt: skip
        self.views = nn.Linear(len(CAMERAS) * 32 * (SIZE // 16) ** 2, WIDTH)
        self.body = nn.Linear(state.shape[1], WIDTH)
        self.task = nn.Embedding(len(TASKS), WIDTH)
        nn.init.normal_(self.task.weight, std=0.3)
        self.head = nn.Sequential(
            nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, CHUNK * action.shape[1])
        )

    def forward(self, pictures, state, task):
        """Normalised actions [N, CHUNK, width], from uint8 [N, cameras, H, W, 3]."""
        with mixed_precision(pictures.device):
            maps = self.eye(pictures.float().sub_(128).div_(64).flatten(0, 1).permute(0, 3, 1, 2))
            seen = self.views(maps.permute(0, 2, 3, 1).reshape(len(pictures), -1))
        felt = self.body((state - self.state_mean) / self.state_scale)
        return self.head(seen + felt + self.task(task)).unflatten(1, (CHUNK, -1))


def train(dataset, steps, seed, out):
    """Rows are drawn evenly, and targets past an episode's end are masked. It resumes from `out`."""
    episodes = dataset.episodes
    state, action = torch.tensor(dataset.state), torch.tensor(dataset.action)
    lengths = np.array([len(episode) for episode in episodes])
    owners, ends = np.repeat(np.arange(len(episodes)), lengths), np.cumsum(lengths)
    tasks = torch.tensor([TASKS.index(episode.task) for episode in episodes])
    torch.manual_seed(seed)
    policy, films = Policy(state, action), {}

    def picture(row, rng):
        number = owners[row]
        original = number if episodes[number].origin.repeat_of is None else episodes[number].origin.repeat_of
        if original not in films:
            views = episodes[original].views()
            margins = [(0, 0), (0, 0), (SHIFT, SHIFT), (SHIFT, SHIFT), (0, 0)]
            films[original] = np.pad(np.stack([views[key] for key in CAMERAS], axis=1), margins, mode="edge")
        top, left = rng.integers(2 * SHIFT + 1, size=2)
        return films[original][row - ends[number], :, top : top + SIZE, left : left + SIZE]

    def loss(step, rng):
        rows = rng.integers(len(owners), size=BATCH)
        prefetch_map, end = rows[:, None] + np.arange(CHUNK), ends[owners[rows], None]
        wanted = (action[np.minimum(prefetch_map, end - 1)] - policy.action_mean) / policy.action_scale
        pictures = torch.from_numpy(np.stack([picture(row, rng) for row in rows]))
        felt = state[rows] + STATE_NOISE * policy.state_scale * torch.randn_like(state[rows])
        errors = functional.l1_loss(policy(pictures, felt, tasks[owners[rows]]), wanted, reduction="none")
        return errors[torch.from_numpy(prefetch_map < end)].mean()

    fit(policy, loss, Stage("policy", steps, 2e-3, seed), out)
    return policy


@torch.no_grad()
def attempt(policy, layout):
    """Closed loop. Returns whether the task was solved at any step, and what the policy saw: [T, cameras, H, W, 3]."""
    simulator, seen = Simulator(Scene.numbered(layout)), []
    task = torch.tensor([TASKS.index(simulator.layout.task)])
    for _ in range(PATIENCE // PLAYED):
        seen.append(simulator.pictures())
        actions = policy(torch.from_numpy(seen[-1])[None], torch.from_numpy(simulator.state)[None], task)
        for action in (actions[0, :PLAYED] * policy.action_scale + policy.action_mean).numpy():
            simulator.step(action)
            if simulator.solved:
                return True, np.stack([*seen, simulator.pictures()])
    return False, np.stack(seen)
