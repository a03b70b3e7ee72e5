// The display text of each `failure_cause`.

import type { Schemas } from "../api";
import { formatCode } from "./format";

interface CauseText {
  explanation: string;
  remedy?: string;
}

const CAUSE_TEXTS: Record<Schemas["FailureCause"], CauseText> = {
  too_heavy: {
    explanation: "The force limit and friction cannot raise the object's far end.",
    remedy: "Raise the force limit, or use grippier finger pads or a smoother wall.",
  },
  finger_slipped: {
    explanation: "The fingertip slid off the far end.",
    remedy: "Use grippier finger pads, or try another side.",
  },
  no_surface: {
    explanation: "The far end is too thin or too sloped to lift by where the fingertip met it.",
    remedy: "Turn another side toward the wall, so that a flat face meets the fingers.",
  },
  rolled_away: {
    explanation: "The object rolled or turned sideways instead of rising.",
    remedy: "Start it square to the wall, or stand it on a wider side.",
  },
  jammed: {
    explanation: "The gripper kept pushing, but friction or an obstruction held the object still.",
    remedy: "Use a smoother wall or table, or try another side.",
  },
  toppled_on_release: {
    explanation: "The object reached upright and then fell.",
    remedy: "Stand it on a wider side, or slow the arm.",
  },
  still_rising: {
    explanation: "The object was still on its way up when the steps ran out.",
    remedy: "Raise the step limit.",
  },
  left_leaning: {
    explanation: "The object ended nearly upright, but rocking or resting against the wall or the gripper.",
    remedy: "Stand it on a flatter side.",
  },
  over_wall: {
    explanation: "The object tipped onto or over the top of the wall.",
    remedy: "Use a higher wall.",
  },
  impact: {
    explanation: "A collision exceeded the peak force limit.",
    remedy: "Lower the stiffness, or slow the arm.",
  },
  gave_up: {
    explanation: "The policy stopped, or stopped pushing, before the object was upright.",
    remedy: "Try another policy.",
  },
  policy_fault: {
    explanation: "The policy raised an exception or returned an invalid action.",
    remedy: "Read the trial's error, and fix the policy.",
  },
  push_failed: {
    explanation: "The chain did not bring the object to the wall.",
    remedy: "Start the object nearer the wall and squarer to it.",
  },
  grasp_failed: {
    explanation: "The object stood up, but was not grasped and held clear of the table.",
    remedy: "Use a gripper that opens wider, a higher force limit or a lower wall.",
  },
  unstable_simulation: {
    explanation: "The physics engine diverged.",
    remedy: "Check the object's mass and mesh, and lower the stiffness.",
  },
};

/** Return the text of `cause`. A plug-in's task may report a cause that has only its code. */
export const describeFailureCause = (cause: string): CauseText =>
  CAUSE_TEXTS[cause as Schemas["FailureCause"]] ?? { explanation: `The cause is ${formatCode(cause)}.` };
