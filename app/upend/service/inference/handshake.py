"""The metadata that a client of `/v1/policy` receives on connecting, to configure its own controller."""

from dataclasses import dataclass
from typing import Any

from upend.schemas.trials import SetupRequest
from upend.service.context import Service
from upend.service.objects.features import fetch_upgraded_objects, get_oriented_objects
from upend.service.trials import setups
from upend.service.trials.sides import find_released_side
from upend.skills.features import Features, TrialFeatures
from upend.task.compliance import (
    ACTION_SIZE,
    MAX_ROTATION_RAD,
    MAX_TRANSLATION_M,
    NOMINAL_STIFFNESS_N_PER_M,
    PITCH_GAINS,
    STEP_DURATION_S,
    compute_linear_gains,
)
from upend.task.conditions import NOMINAL, apply_overrides, fit_conditions
from upend.task.grippers import GripperName
from upend.task.pivot import WITHDRAWAL_ACTION, WITHDRAWAL_STEP_COUNT
from upend.task.state import STATE_SIZE


@dataclass(frozen=True)
class PolicyHandshake:
    policy: str
    features: Features
    metadata: dict[str, Any]


def build_handshake(
    service: Service,
    object_id: str,
    policy: str | None,
    *,
    side: int | None,
    force_limit_n: float,
    gripper: GripperName,
) -> PolicyHandshake:
    """Resolve the object and the policy. Raise the same errors as a trial request for them would."""
    setup = setups.resolve_setup(
        service.policy_registry, service.cells, SetupRequest.model_validate({"side": side}), policy
    )
    (object_record,) = fetch_upgraded_objects(
        service.database, service.bundle, [object_id], service.upload_pool
    )
    setups.validate_object_for_setup(setup, object_record)
    if side is None:
        side = find_released_side(object_record)
    solid, features = get_oriented_objects(
        service.database, service.bundle, object_record, service.upload_pool
    )[side]
    conditions = apply_overrides(fit_conditions(NOMINAL, solid), force_limit_n=force_limit_n, gripper=gripper)
    gain_scale = conditions.limits.gain_scale
    linear_gains = compute_linear_gains(NOMINAL_STIFFNESS_N_PER_M * gain_scale, gain_scale)
    pitch_gains = PITCH_GAINS.scale_forces(gain_scale)
    metadata = setup.model_dump(include={"policy", "policy_version", "bundle"}) | {
        "object_id": object_record.id,
        "side": side,
        "gripper": gripper,
        "step_limit": conditions.limits.step_count,
        "size_m": features.size_m,
        "warnings": features.warnings,
        "state_size": STATE_SIZE,
        "action_size": ACTION_SIZE,
        "action_scale": [MAX_TRANSLATION_M, MAX_TRANSLATION_M, MAX_TRANSLATION_M, MAX_ROTATION_RAD],
        "step_s": STEP_DURATION_S,
        "stiffness_n_per_m": linear_gains.stiffness,
        "damping_n_s_per_m": linear_gains.damping,
        "force_limit_n": force_limit_n,
        "moving_mass_kg": linear_gains.mass,
        "pitch_stiffness_n_m_per_rad": pitch_gains.stiffness,
        "pitch_damping_n_m_s_per_rad": pitch_gains.damping,
        "pitch_torque_limit_n_m": pitch_gains.max_force,
        "withdrawal": [WITHDRAWAL_ACTION] * WITHDRAWAL_STEP_COUNT,
    }
    return PolicyHandshake(setup.policy, TrialFeatures.from_features(features, conditions), metadata)
