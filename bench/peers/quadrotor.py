"""A quadrotor's motion in scalars, for any library that has sin and cos. Its Jacobian is what a controller needs.

`z` is the position, the velocity, roll, pitch and yaw, the rates of turning, and then the four rotors' thrusts.
"""

from pathlib import Path
from typing import Any

import numpy as np
from suite import Tensors

STATES, DT = 12, 0.02
MASS, ARM, DRAG, GRAVITY, INERTIA = 0.8, 0.17, 0.016, 9.81, (0.005, 0.0055, 0.009)
POINT = np.concatenate([np.linspace(-0.6, 0.5, STATES), [1.9, 2.0, 2.1, 1.95]])


def rates(state: list[Any], thrusts: list[Any], lib: Any) -> list[Any]:
    (sin_roll, sin_pitch, sin_yaw), (cos_roll, cos_pitch, cos_yaw) = (map(f, state[6:9]) for f in (lib.sin, lib.cos))
    (p, q, r), (front, left, back, right), (ix, iy, iz) = state[9:], thrusts, INERTIA

    lift = (front + left + back + right) / MASS
    acceleration = [
        lift * (cos_roll * sin_pitch * cos_yaw + sin_roll * sin_yaw),
        lift * (cos_roll * sin_pitch * sin_yaw - sin_roll * cos_yaw),
        lift * cos_roll * cos_pitch - GRAVITY,
    ]
    yawing = (q * sin_roll + r * cos_roll) / cos_pitch
    turning = [p + yawing * sin_pitch, q * cos_roll - r * sin_roll, yawing]
    spinning = [
        (ARM * (left - right) + (iy - iz) * q * r) / ix,
        (ARM * (back - front) + (iz - ix) * p * r) / iy,
        (DRAG * (front - left + back - right) + (ix - iy) * p * q) / iz,
    ]
    return [*state[3:6], *acceleration, *turning, *spinning]


def advance(z: list[Any], steps: int, lib: Any) -> list[Any]:
    state, thrusts = z[:STATES], z[STATES:]
    for _ in range(steps):
        probe = following = state
        for reach, weight in ((0.5, 1), (0.5, 2), (1, 2), (0, 1)):
            slope = rates(probe, thrusts, lib)
            following = [x + DT * weight / 6 * dx for x, dx in zip(following, slope, strict=True)]
            probe = [x + DT * reach * dx for x, dx in zip(state, slope, strict=True)]
        state = following
    return state


def write(steps: int, path: Path) -> Tensors:
    import models
    import torch

    class Motion(torch.nn.Module):
        def forward(self, z: Any) -> Any:
            # With no axis at all, the exporter would cast the scalars to f32.
            return torch.cat(advance([z[i : i + 1] for i in range(len(POINT))], steps, torch))

    return models.export(Motion(), {"z": POINT}, path, dynamo=False)
