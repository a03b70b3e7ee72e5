"""Classification of a robot trial's result. A stop must not keep a failure out of a success rate."""

from dataclasses import replace

from upend.common.enums import Status
from upend.hardware.faults import Fault, FaultCode
from upend.hardware.trial import RobotTrialResult
from upend.service.execution.jobs import TrialOutcome
from upend.skills.rollout import TrialResult

_OPERATOR_FAULTS = (FaultCode.STOPPED, FaultCode.CANCELLED)
_SERVICE_FAULTS = (
    FaultCode.SERVER_FROZEN,
    FaultCode.SERVER_DEAD,
    FaultCode.PILOT_DEAD,
    FaultCode.ARM_STALLED,
)
_IMPACT_FAULTS = (FaultCode.OVER_FORCE, FaultCode.COLLISION)


def make_unfinished_outcome(fault: Fault) -> TrialOutcome:
    """Return the outcome of a trial that `fault` prevented from starting, or from counting."""
    if fault.reason in _OPERATOR_FAULTS:
        return TrialOutcome(Status.CANCELLED)
    return TrialOutcome(Status.INTERRUPTED, f"{fault.reason}: {fault.detail}")


def _is_ended_by(result: TrialResult | None, fault: Fault) -> bool:
    """Return False if `fault` occurred after the episode, while the arm was returning home."""
    return result is None or (result.failure_reason or "").rpartition(":")[2] == fault.reason


def classify_robot_result(robot_result: RobotTrialResult) -> TrialOutcome:
    """Return the outcome to store. After contact, every fault but a shutdown counts as a failure."""
    result, fault = robot_result.result, robot_result.fault
    if not (fault and _is_ended_by(result, fault)):
        assert result
        return TrialOutcome.from_result(result)
    if fault.reason == FaultCode.INTERRUPTED:
        return make_unfinished_outcome(fault)
    if not robot_result.touched and fault.reason not in _IMPACT_FAULTS:
        if fault.reason == FaultCode.ERROR:
            return TrialOutcome(Status.ERROR, fault.detail)
        if result is None or fault.reason in (*_OPERATOR_FAULTS, *_SERVICE_FAULTS):
            return make_unfinished_outcome(fault)
    if result is None:
        return TrialOutcome(
            Status.FINISHED, fault.detail, success=False, failure_reason=fault.reason, score=0
        )
    return replace(TrialOutcome.from_result(result), error=fault.detail)
