// One trial in 3D, with its outcome and its readings at `timeS`.

import { useEffect } from "preact/hooks";
import { isActive, NOMINAL_FORCE_LIMIT_N, type Trial } from "../api";
import { useTaskLookup } from "../shell/tasks";
import { useCanvas } from "../three/useCanvas";
import { formatCode } from "../ui/format";
import { CellKindTag, OutcomeTag } from "../ui/indicators";
import { findFrameInterval, type Recording } from "./stream";

interface TrialViewerProps {
  trial: Trial;
  recording: Recording;
  timeS: number;
  seriesIndex: number;
}

function explainMissingFrames(trial: Trial): string {
  if (!isActive(trial)) return "No frames";
  if (trial.cell_kind === "simulated" && trial.side == null) return "Choosing the best side…";
  if (trial.cell_kind !== "simulated" && trial.status === "running")
    return "The arm is on its way to the object…";
  return "Waiting for the first frame…";
}

export function TrialViewer({
  trial,
  recording: { scene, frames, isReconnecting },
  timeS,
  seriesIndex,
}: TrialViewerProps) {
  const isChained = useTaskLookup()(trial.task).is_chained;
  const { viewport, element } = useCanvas(
    `The ${trial.policy} policy's trial in 3D`,
    scene,
    ({ CellViewport }, container) => scene && new CellViewport(container, scene, isChained),
  );
  const frameInterval = findFrameInterval(frames, timeS);
  const forceLimitN = trial.force_limit_n ?? NOMINAL_FORCE_LIMIT_N;
  useEffect(() => {
    if (frameInterval)
      viewport?.showFrame(frameInterval.previous, frameInterval.next, frameInterval.fraction, forceLimitN);
  }, [viewport, frameInterval?.previous, frameInterval?.fraction, forceLimitN]);

  return (
    <figure class="viewer" aria-label={trial.policy}>
      {element}
      <figcaption class="row">
        <span class={`series series-${seriesIndex}`}>{trial.policy}</span>
        <CellKindTag source={trial} />
        <span class="align-right" role="status">
          {isReconnecting ? <span class="tag warning">Reconnecting…</span> : <OutcomeTag trial={trial} />}
        </span>
      </figcaption>
      {frameInterval ? (
        <p class="readings">
          <b data-skill={frameInterval.previous.skill}>{formatCode(frameInterval.previous.skill)}</b>
          <span>
            <b data-reading="tilt">{frameInterval.previous.tilt_deg?.toFixed(1)}°</b> from upright
          </span>
          <span>
            <b class="force">{Math.hypot(...frameInterval.previous.force_n).toFixed(1)} N</b> at the wrist
          </span>
        </p>
      ) : (
        <p class="readings">{explainMissingFrames(trial)}</p>
      )}
    </figure>
  );
}
