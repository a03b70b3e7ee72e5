// The failures of each setup, by reason or by cause. A bar is a fraction of its setup's trials, and all
// share one scale.

import type { Rate } from "../api";
import { describeFailureCause } from "../ui/failureCauses";
import { formatCode, formatCount, formatCountWithNoun } from "../ui/format";
import { CellKindTag, toCssPercent } from "../ui/indicators";
import { EmptyState } from "../ui/states";
import { buildTrialListHash, formatMass, type Series } from "./rows";

interface FailureCountsProps {
  /** The trial field to count by. */
  field: "failure_reason" | "failure_cause";
  series: Series[];
  /** Must be ungrouped: summing per-object rows would count a seed once per copy of an object. */
  pooledRows: Rate[];
}

function CauseNote({ cause }: { cause: string }) {
  const { explanation, remedy } = describeFailureCause(cause);
  return (
    <span class="cause-note">
      <span class="muted">{explanation}</span> {remedy}
    </span>
  );
}

export function FailureCounts({ field, series, pooledRows }: FailureCountsProps) {
  const failingSetups = series
    .flatMap(({ label, index, rows: [firstRow] }) =>
      pooledRows
        .filter((row) => row.filter.setup_id === firstRow.filter.setup_id)
        .map((row, _, setupRows) => ({
          label: setupRows.length > 1 ? `${label} · ${formatMass(row)}` : label,
          index,
          row,
          trials: row.trials,
          counts: Object.entries(row[`${field}s`] ?? {}),
        })),
    )
    .filter(({ counts }) => counts.length);
  if (!failingSetups.length)
    return <EmptyState title="No failures">Rough conditions are the place to look for some.</EmptyState>;
  const maxFailureFraction = Math.max(...failingSetups.map(({ counts, trials }) => counts[0]![1] / trials));
  return (
    <div class="stack failure-counts">
      {failingSetups.map(({ label, index, row, trials, counts }) => (
        <div class={`series-${index}`}>
          <div class="row compact small">
            <span class="series">{label}</span>
            <CellKindTag source={row} />
            <span class="muted align-right">{formatCountWithNoun(trials, "trial")}</span>
          </div>
          <ul class="bar-list">
            {counts.map(([code, failureCount]) => (
              <li>
                <a
                  class="inherit-color stretched-link"
                  href={buildTrialListHash(row, { success: "false", [field]: code })}
                >
                  {formatCode(code)}
                </a>
                <span class="bar">
                  <i style={{ width: toCssPercent(failureCount / trials / maxFailureFraction) }} />
                </span>
                <span>{formatCount(failureCount)}</span>
                {field === "failure_cause" && <CauseNote cause={code} />}
              </li>
            ))}
          </ul>
        </div>
      ))}
    </div>
  );
}
