"""The actor of the `adaptive` policy, with the guards that are exported as part of its graph."""

import torch
from torch import Tensor, nn

from upend.skills.policies.adaptive import decode_inputs
from upend.skills.policies.surface import SURFACE_INPUT_SIZE, decode_finger_thickness_m
from upend.task.compliance import ACTION_SIZE, MAX_TRANSLATION_M, NOMINAL_STIFFNESS_N_PER_M
from upend.task.limits import NOMINAL_FORCE_N
from upend_training.algorithms.networks import Actor, build_mlp

_HEADROOM_M = 0.06
"""Above the standing object."""
_FULL_ACTION_FORCE_N = NOMINAL_STIFFNESS_N_PER_M * MAX_TRANSLATION_M


class AdaptiveActor(Actor):
    """Commands no more travel than the gripper can make in a step, and limits its push toward the wall.

    Forces below are for a 10 N limit, and scale with the limit.

    It pushes only a little harder than it is resisted, least of all before the object rises. That limits its
    speed when it meets the object, and when the object meets the wall. It also eases off as the resistance
    nears 10 N, which would pin the object to the wall and then drop it. A reward teaches neither: past 10 N
    all actions have the same effect, so no gradient leads back from them.

    From about 15 to 35 degrees it may press harder, and lifts more gently. The object's near edge can stick
    on the wall there and then drop, and a slow arm keeps hold only if it is pressing along the object.

    It never aims the fingertip's lower edge under the table, or the fingertip far above the object.

    Sideways it is fine in the middle of its range, and at the ends fast enough to catch a rolling rod.
    """

    def __init__(self) -> None:
        super().__init__(build_mlp(SURFACE_INPUT_SIZE, 256, 2 * ACTION_SIZE + 1, depth=3, norm=True))
        self.max_action = nn.Buffer(torch.tensor([0.65, 0.4, 0.6, 0.8]), persistent=False)

    def scale_action(self, inputs: Tensor, squashed: Tensor) -> Tensor:
        length_m, rise_sine, force_x, pitch_sine, tip_height_m = decode_inputs(inputs)
        resistance_n = (NOMINAL_FORCE_N * force_x).relu()
        push_n = 5 + 0.6 * resistance_n + (35 * (rise_sine - 0.1)).clamp(0.0, 3.5)
        push_n = push_n.minimum(14.5 - 0.65 * resistance_n)
        sticking_weight = (10 * rise_sine - 1.5).minimum(5.8 - 8.3 * rise_sine).clamp(0, 1)
        push_n = push_n + sticking_weight * ((8.2 + resistance_n).clamp(max=11) - push_n)

        x, y, z, pitch = (self.max_action * squashed).unbind(1)
        x = torch.where(x < 0, push_n / _FULL_ACTION_FORCE_N * squashed[:, 0], x)
        z = torch.where(z > 0, (0.85 - 0.2 * sticking_weight) * z, z)
        floor_m, ceiling_m = decode_finger_thickness_m(inputs) * pitch_sine, length_m + _HEADROOM_M
        free_travel = torch.where(z < 0, tip_height_m - floor_m, ceiling_m - tip_height_m) / MAX_TRANSLATION_M
        z = z * (free_travel / self.max_action[2]).clamp(0, 1)
        return torch.stack([x, y + 0.6 * squashed[:, 1] ** 7, z, pitch], 1)
