"""Images of the simulator, made by casting rays, which needs no GL library."""

from functools import cache

import numpy as np

from dreamreel.sandbox import Look
from dreamreel.sandbox.look import VariedLook
from dreamreel.sandbox.scene import CAMERAS
from dreamreel.sandbox.simulator import RayHits, Simulator, rotated
from reelkit.episode import Floats, Frames

SIZE = 64  # pixels on each side of an image
AMBIENT_LIGHT = 0.68  # of a surface's colour
DIRECT_LIGHT = 0.32  # added where a surface faces the light
SKY = -1  # the geom of a ray that hits nothing
WORLD = 0  # MuJoCo's number for the body that never moves
_SKY_COLOUR = (0.75, 0.82, 0.9)
_LIGHT_DIRECTION = np.array([-0.3, 0.25, 0.92], np.float32)


class Renderer:
    """Films a simulator. With the varied look, `scene_number` decides the patterns, the light and the cameras."""

    def __init__(self, simulator: Simulator, look: Look = "plain", scene_number: int = 0) -> None:
        self.simulator = simulator
        self.model = simulator.model
        self.data = simulator.data
        self.colours = np.vstack([self.model.geom_rgba[:, :3], _SKY_COLOUR]).astype(np.float32)
        self.varied = VariedLook.numbered(scene_number, len(self.colours), len(CAMERAS)) if look == "varied" else None
        roots = self.model.body_rootid[self.model.geom_bodyid]
        self.scenery = np.flatnonzero(np.isin(roots, [WORLD, self.model.body("cabinet").id]))  # all but the robot

    def render(self) -> Frames:
        """Render what each camera sees, as uint8 [cameras, SIZE, SIZE, 3]."""
        return np.stack([self._render_camera(camera) for camera in CAMERAS])

    def _render_camera(self, camera: str) -> Frames:
        hits = self._cast_rays(camera)
        colours = self.colours.take(hits.geoms, axis=0)
        light_direction = _LIGHT_DIRECTION
        if self.varied:
            self._paint_patterns(colours, hits, self.varied)
            colours *= self.varied.tint
            light_direction = self.varied.light_direction.astype(np.float32)
        light = AMBIENT_LIGHT + DIRECT_LIGHT * (hits.normals.astype(np.float32) @ light_direction)
        samples = (colours * light[:, None]).reshape(SIZE, 2, SIZE, 2, 3)
        row_sums = samples[:, 0] + samples[:, 1]
        pixel_sums = row_sums[:, :, 0] + row_sums[:, :, 1]  # of each pixel's four samples
        return np.asarray(pixel_sums * (255 / 4) + 0.5, np.uint8)

    def _paint_patterns(self, colours: Floats, hits: RayHits, look: VariedLook) -> None:
        """Overwrite the rays' colours, [rays, 3], on the scenery and the sky. A pattern moves with its surface."""
        for geom in self.scenery:
            rays = np.flatnonzero(hits.geoms == geom)
            points = hits.origin + hits.directions[rays] * hits.distances[rays, None]
            own_points = (points - self.data.geom_xpos[geom]) @ self.data.geom_xmat[geom].reshape(3, 3)
            colours[rays] = look.pattern(geom, own_points)
        rays = np.flatnonzero(hits.geoms == SKY)
        colours[rays] = look.pattern(SKY, hits.directions[rays])

    def _cast_rays(self, name: str) -> RayHits:
        camera = self.data.camera(name)
        origin = camera.xpos
        orientation = camera.xmat.reshape(3, 3)
        if self.varied and self.model.cam_bodyid[camera.id] == WORLD:
            origin = origin + self.varied.camera_shifts[camera.id]
            orientation = rotated(orientation, self.varied.camera_turns[camera.id])
        directions = _ray_directions(float(self.model.cam_fovy[camera.id])) @ orientation.T
        return self.simulator.cast_rays(origin, directions)


@cache
def _ray_directions(fovy: float) -> Floats:
    """Return unit vectors in the camera's frame, 2 x 2 for each pixel: [4 * SIZE * SIZE, 3]. `fovy` is in degrees."""
    offsets = (np.arange(2 * SIZE) + 0.5 - SIZE) / SIZE * np.tan(np.radians(fovy) / 2)
    x, y = np.meshgrid(offsets, -offsets)
    rays = np.stack([x, y, -np.ones_like(x)], axis=-1).reshape(-1, 3)
    return np.asarray(rays / np.linalg.norm(rays, axis=1, keepdims=True))
