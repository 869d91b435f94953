"""The motion network, which reads from optical flow how the robot moves. Its attributes' names are stored keys."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional

from idm import flow
from reelkit.training.weights import mixed_precision

TRACKERS = 48  # over all views
MIN_TRACKERS_PER_VIEW = 16
TRACKER_CHANNELS = 16
SHARPNESS = 3  # a factor on the logits of a tracker's attention
WIDTH = 128  # features
DILATION_SECONDS = 0.05, 0.1, 0.2
MAX_STATE = 4  # standard deviations; the network has seen no state further out

# Factors that bring typical inputs to about 1.
MOTION_CHANNEL_SCALE = 3
VELOCITY_SCALE = 10
INITIAL_OUTPUT_SCALE = 0.1  # on the first weights of the layers that should begin near 0


class Trackers(nn.Module):
    """Each tracker attends to something in one view, such as the hand, and gives its velocity and its place.

    A velocity is a weighted mean of the flow, so it does not depend on where that thing is or on what is behind it.
    That is why few episodes are enough, and why a moved camera matters little.
    """

    cells: Tensor  # [cells, 2]: x and y of each cell, from -1 to 1
    channel_scale: Tensor  # [channels, 1, 1]

    def __init__(self, count: int, grid_side: int) -> None:
        super().__init__()
        self.by_look = nn.Sequential(
            nn.Conv2d(flow.CHANNELS, TRACKER_CHANNELS, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(TRACKER_CHANNELS, count, 3, padding=1),
        ).to(memory_format=torch.channels_last)
        self.by_place = nn.Linear(4, count, bias=False)  # from x, y and their squares
        axis = torch.linspace(-1, 1, grid_side)
        self.register_buffer("cells", torch.cartesian_prod(axis, axis).flip(1), persistent=False)
        self.register_buffer("channel_scale", torch.ones(flow.CHANNELS, 1, 1), persistent=False)
        self.channel_scale[flow.MOTION] = MOTION_CHANNEL_SCALE

    def forward(self, grids: Tensor) -> tuple[Tensor, Tensor]:
        """Map one view's grids [N, channels, side, side], from -1 to 1, to velocities and places [N, count, 2]."""
        scaled = (grids * self.channel_scale).contiguous(memory_format=torch.channels_last)
        with mixed_precision(grids.device) if self.training else nullcontext():
            look_logits = self.by_look(scaled)
        place_logits = self.by_place(torch.cat([self.cells, self.cells.square()], dim=1))
        attention = (SHARPNESS * (look_logits.flatten(2).float() + place_logits.T)).softmax(dim=-1)
        return VELOCITY_SCALE * flow.mean_velocities(attention, grids), attention @ self.cells


class MotionNet(nn.Module):
    """Predicts `outputs` numbers at each frame, and the error of each, from the flow around it and the state in it.

    The state enters only after the convolutions over time. So the network cannot copy the state's own changes, and
    the costly part runs once while the state is refined.
    """

    def __init__(self, views: int, grid_side: int, fps: float, state_width: int, outputs: int) -> None:
        super().__init__()
        count = max(MIN_TRACKERS_PER_VIEW, TRACKERS // views)
        self.trackers = nn.ModuleList(Trackers(count, grid_side) for _ in range(views))
        num_coordinates = 2 * views * count
        self.from_velocities = nn.Linear(num_coordinates, WIDTH, bias=False)
        self.from_places = nn.Sequential(nn.Linear(num_coordinates, WIDTH), nn.SiLU(), _small_linear(WIDTH, 2 * WIDTH))
        dilations = [max(1, round(seconds * fps)) for seconds in DILATION_SECONDS]
        self.over_time = nn.ModuleList(nn.Conv1d(WIDTH, WIDTH, 3, padding=each, dilation=each) for each in dilations)
        self.from_state = _small_linear(state_width + 1, 2 * WIDTH)  # the extra input is 0, since a state may be empty
        self.mix = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.SiLU())
        self.to_values = _small_linear(WIDTH, outputs)
        self.to_log_errors = _small_linear(WIDTH, outputs)

    def track(self, grids: Tensor) -> tuple[Tensor, Tensor]:
        """Map grids [N, views, channels, side, side] to all trackers' velocities and places, each [N, coordinates]."""
        by_view = [trackers(view) for trackers, view in zip(self.trackers, grids.unbind(dim=1), strict=True)]
        velocities, places = (torch.cat(parts, dim=1).flatten(1) for parts in zip(*by_view, strict=True))
        return velocities, places

    def features(self, velocities: Tensor, places: Tensor) -> Tensor:
        """Map the tracks of B clips, each [B, T, coordinates], to features [B, T, WIDTH]."""
        hidden = _modulated(self.from_velocities(velocities), self.from_places(places)).transpose(1, 2)
        for convolution in self.over_time:
            hidden = hidden + convolution(functional.silu(hidden))
        return hidden.transpose(1, 2)

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Map features [..., WIDTH] and a standardised state to values and their log errors, each [..., outputs]."""
        hidden = _modulated(features, self.from_state(functional.pad(state.clamp(-MAX_STATE, MAX_STATE), (0, 1))))
        hidden = hidden + self.mix(hidden)
        return self.to_values(hidden), self.to_log_errors(hidden)


def _modulated(features: Tensor, modulation: Tensor) -> Tensor:
    """Scale and shift the features (FiLM). What a velocity means depends on the pose as it would on a Jacobian."""
    scale, shift = modulation.chunk(2, dim=-1)
    return features * (1 + scale) + shift


def _small_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    for parameter in layer.parameters():
        parameter.detach().mul_(INITIAL_OUTPUT_SCALE)
    return layer
