// Tags and bars that accompany results.

import { getEffectiveSuccess, type Evaluation, type Rate, type Trial } from "../api";
import { useTaskLookup } from "../shell/tasks";
import { formatCode, formatCount } from "./format";

/** Shown with every result, so that a simulated result is never mistaken for a real one. */
export const CellKindTag = ({ source }: { source: Pick<Trial, "cell" | "cell_kind"> }) => (
  <span class={`tag kind ${source.cell_kind}`} title={`Cell: ${source.cell}`}>
    {source.cell_kind}
    {source.cell !== "sim" && source.cell !== source.cell_kind && `: ${source.cell}`}
  </span>
);

export function OutcomeTag({ trial }: { trial: Trial }) {
  const roundCount = useTaskLookup()(trial.task).round_count;
  if (trial.status !== "finished") return <span class={`tag ${trial.status}`}>{trial.status}</span>;
  const reason = trial.failure_reason ? `: ${formatCode(trial.failure_reason)}` : "";
  if (getEffectiveSuccess(trial) !== trial.success)
    return (
      <span class={`tag ${trial.success ? "failure" : "success"}`}>
        {trial.success ? "Failed" : "Success"}, by the operator
      </span>
    );
  return (
    <span class={`tag ${trial.success ? "success" : "failure"}`}>
      {trial.success ? "Success" : `Failed${reason}`}
      {roundCount > 1 && trial.score != null && ` (${trial.score} of ${roundCount})`}
    </span>
  );
}

export const toCssPercent = (fraction: number) => `${fraction * 100}%`;

/** A rate and its confidence interval from 0 to 100%. Screen readers get the adjacent numbers instead. */
export const RateBar = ({ row: { rate, ci_low, ci_high } }: { row: Rate }) => (
  <span class="rate-bar" aria-hidden>
    {rate != null && (
      <>
        <i style={{ left: toCssPercent(ci_low!), right: toCssPercent(1 - ci_high!) }} />
        <b style={{ left: toCssPercent(rate) }} />
      </>
    )}
  </span>
);

export const EvaluationProgress = ({ evaluation: { done, total } }: { evaluation: Evaluation }) => (
  <span class="progress">
    <progress value={done} max={total} aria-label="Trials done" />
    <span class="muted small">
      {formatCount(done)} of {formatCount(total)}
    </span>
  </span>
);
