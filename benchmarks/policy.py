"""A small behaviour-cloning policy with action chunks: trained on a LeRobot dataset, and tried in the sandbox."""

from functools import cache

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from dreamreel.sandbox.record import TEMPLATE
from dreamreel.sandbox.renderer import SIZE, Renderer
from dreamreel.sandbox.scene import TASKS, Scene
from dreamreel.sandbox.simulator import Simulator
from reelkit.training.loop import Stage, fit
from reelkit.training.weights import mixed_precision

CHUNK_ACTIONS = 16  # predicted at a time
PLAYED_ACTIONS = 8  # of those, before the policy looks again
MAX_CONTROL_STEPS = 240  # nearly twice what a demonstration takes
WIDTH = 192  # features
BATCH = 64  # frames
LEARNING_RATE = 2e-3
MAX_SHIFT_PIXELS = 2
STATE_NOISE = 0.5  # standard deviations; without it the policy would steer by its joints and ignore the images
MIN_STD = 1e-4  # in a dimension's own unit, for those that are constant
CAMERAS = [camera.key for camera in TEMPLATE.cameras]


class Policy(nn.Module):
    """Normalised by the training set's own statistics, as lerobot's policies are."""

    def __init__(self, state, action):
        super().__init__()
        for name, values in ("state", state), ("action", action):
            self.register_buffer(f"{name}_mean", values.mean(dim=0))
            self.register_buffer(f"{name}_scale", values.std(dim=0).clamp(min=MIN_STD))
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
            nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, CHUNK_ACTIONS * action.shape[1])
        )

    def forward(self, images, state, task):
        """Return normalised actions [N, CHUNK_ACTIONS, action], from uint8 images [N, cameras, H, W, 3]."""
        with mixed_precision(images.device):
            pixels = images.float().sub_(128).div_(64)
            feature_maps = self.eye(pixels.flatten(0, 1).permute(0, 3, 1, 2))
            image_features = self.views(feature_maps.permute(0, 2, 3, 1).reshape(len(images), -1))
        state_features = self.body((state - self.state_mean) / self.state_scale)
        return self.head(image_features + state_features + self.task(task)).unflatten(1, (CHUNK_ACTIONS, -1))


def train(dataset, steps, seed, out):
    """Return a policy trained on evenly drawn rows. Targets past an episode's end are masked. It resumes from `out`."""
    episodes = dataset.episodes
    state = torch.tensor(dataset.state)
    action = torch.tensor(dataset.action)
    lengths = np.array([len(episode) for episode in episodes])
    episode_of_row = np.repeat(np.arange(len(episodes)), lengths)
    end_rows = np.cumsum(lengths)
    first_rows = end_rows - lengths
    tasks = torch.tensor([TASKS.index(episode.task) for episode in episodes])
    torch.manual_seed(seed)
    policy = Policy(state, action)

    @cache
    def padded_video(number):
        views = episodes[number].views()
        margin = MAX_SHIFT_PIXELS, MAX_SHIFT_PIXELS
        images = np.stack([views[camera] for camera in CAMERAS], axis=1)
        return np.pad(images, [(0, 0), (0, 0), margin, margin, (0, 0)], mode="edge")

    def shifted_image(row, rng):
        number = int(episode_of_row[row])
        repeat_of = episodes[number].origin.repeat_of
        video = padded_video(number if repeat_of is None else repeat_of)
        top, left = rng.integers(2 * MAX_SHIFT_PIXELS + 1, size=2)
        return video[row - first_rows[number], :, top : top + SIZE, left : left + SIZE]

    def loss(step, rng):
        rows = rng.integers(len(episode_of_row), size=BATCH)
        chunk_rows = rows[:, None] + np.arange(CHUNK_ACTIONS)
        end_row = end_rows[episode_of_row[rows], None]
        targets = (action[np.minimum(chunk_rows, end_row - 1)] - policy.action_mean) / policy.action_scale
        images = torch.from_numpy(np.stack([shifted_image(row, rng) for row in rows]))
        noisy_state = state[rows] + STATE_NOISE * policy.state_scale * torch.randn_like(state[rows])
        predicted = policy(images, noisy_state, tasks[episode_of_row[rows]])
        errors = functional.l1_loss(predicted, targets, reduction="none")
        return errors[torch.from_numpy(chunk_rows < end_row)].mean()

    fit(policy, loss, Stage("policy", steps, LEARNING_RATE, seed), out)
    return policy


@torch.no_grad()
def attempt(policy, layout):
    """Run the policy in closed loop. Return whether it solved the task, and its images: [T, cameras, H, W, 3]."""
    simulator = Simulator(Scene.numbered(layout))
    task = torch.tensor([TASKS.index(simulator.scene.task)])
    images = []
    for _ in range(MAX_CONTROL_STEPS // PLAYED_ACTIONS):
        images.append(Renderer(simulator).render())
        actions = policy(torch.from_numpy(images[-1])[None], torch.from_numpy(simulator.state)[None], task)
        for action in (actions[0, :PLAYED_ACTIONS] * policy.action_scale + policy.action_mean).numpy():
            simulator.step(action)
            if simulator.solved:
                return True, np.stack([*images, Renderer(simulator).render()])
    return False, np.stack(images)
