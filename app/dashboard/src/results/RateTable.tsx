import { useState } from "preact/hooks";
import type { Rate } from "../api";
import { buildRouteHash } from "../shell/route";
import { useTaskLookup } from "../shell/tasks";
import {
  formatCount,
  formatCountWithNoun,
  formatInterval,
  formatPercent,
  formatSetup,
  formatSide,
} from "../ui/format";
import { CellKindTag, RateBar } from "../ui/indicators";
import { buildTrialListHash, createVersionLabeler, formatMass } from "./rows";

const INITIAL_ROW_COUNT = 16;
const ROW_COUNT_INCREMENT = 200;

export function RateTable({ rows }: { rows: Rate[] }) {
  const [visibleRowCount, setVisibleRowCount] = useState(INITIAL_ROW_COUNT);
  const getTask = useTaskLookup();
  const maxRoundCount = rows.reduce((max, row) => Math.max(max, getTask(row.task).round_count), 1);
  const hasColumn = {
    object: rows.some((row) => row.object_id),
    shape: rows.some((row) => row.shape),
    cluster: rows.some((row) => row.cluster_ci_low != null),
    score: maxRoundCount > 1,
    excluded: rows.some((row) => row.excluded),
  };
  const getVersionLabels = createVersionLabeler(rows);
  // Sort the objects by ascending rate, so that failing ones come first and those without a rate last.
  const sortedRows = hasColumn.object ? rows.toSorted((a, b) => (a.rate ?? 2) - (b.rate ?? 2)) : rows;

  function renderRow(row: Rate) {
    const failureCount = row.trials - row.successes;
    const failuresHash = buildTrialListHash(row, { success: "false" });
    const notes = [
      formatSetup(row),
      row.recorded_side != null && row.recorded_side !== row.side && `on ${formatSide(row.recorded_side)}`,
      formatMass(row),
      ...getVersionLabels(row),
      (row.object_revision ?? 1) > 1 && `revision ${row.object_revision}`,
      row.overruled && `${row.overruled} overruled`,
    ];
    return (
      <tr>
        {hasColumn.object && (
          <th scope="row" class="name">
            <a href={buildRouteHash(`objects/${row.object_id}`)}>
              <bdi>{row.object}</bdi>
            </a>
          </th>
        )}
        <th scope="row">{row.policy}</th>
        {hasColumn.shape && <td>{row.shape}</td>}
        <td class="wrap-text">
          <CellKindTag source={row} /> <span class="muted">{notes.filter(Boolean).join(" · ")}</span>{" "}
          {!row.same_objects && (
            <span class="tag warning" title="The policies ran on different objects, or in other proportions">
              not comparable
            </span>
          )}{" "}
          {row.trials > 0 && row.unfinished_objects > 0 && (
            <span class="tag warning">
              no result on {formatCount(row.unfinished_objects)} of{" "}
              {formatCountWithNoun(row.objects, "object")}
            </span>
          )}
        </td>
        <td
          class="number"
          title={
            row.repeats ? `${formatCountWithNoun(row.repeats, "repeated seed")} counted once` : undefined
          }
        >
          <a class="inherit-color" href={buildTrialListHash(row)}>
            {formatCount(row.successes)} <span class="muted">/ {formatCount(row.trials)}</span>
          </a>
        </td>
        <td class="number rate">
          {row.rate == null ? (
            "–"
          ) : (
            <a class="inherit-color" href={failureCount ? failuresHash : buildTrialListHash(row)}>
              {formatPercent(row.rate, 1)}%
            </a>
          )}
        </td>
        <td class="wide-screen-only">
          <RateBar row={row} />
        </td>
        <td class="number">{row.rate != null && formatInterval(row.ci_low!, row.ci_high!, 1)}</td>
        {hasColumn.cluster && (
          <td class="number" title={formatCountWithNoun(row.distinct_objects, "distinct object")}>
            {row.cluster_ci_low != null && formatInterval(row.cluster_ci_low, row.cluster_ci_high!, 1)}
          </td>
        )}
        {hasColumn.score && (
          <td class="number">{getTask(row.task).round_count > 1 && row.mean_score?.toFixed(2)}</td>
        )}
        <td class="number">
          {failureCount ? (
            <a
              class="failure-count"
              href={failuresHash}
              aria-label={`Replay ${formatCountWithNoun(failureCount, "failure")}`}
            >
              {formatCount(failureCount)}
            </a>
          ) : (
            <span class="muted">0</span>
          )}
        </td>
        {hasColumn.excluded && (
          <td class="number muted">
            {Object.entries(row.excluded_by_status).map(([status, trialCount]) => (
              <div>
                <a href={buildTrialListHash(row, { status, counted: "false" })}>
                  {formatCount(trialCount)} {status}
                </a>
              </div>
            ))}
          </td>
        )}
      </tr>
    );
  }

  return (
    <div class="card scrollable">
      <table aria-label="Success rates">
        <thead>
          <tr>
            {hasColumn.object && <th>Object, worst first</th>}
            <th>Policy</th>
            {hasColumn.shape && <th>Class</th>}
            <th>Setup</th>
            <th class="number">Successes</th>
            <th class="number">Rate</th>
            <th class="wide-screen-only axis-labels" aria-hidden>
              <span>0</span>
              <span>100%</span>
            </th>
            <th class="number" title="The Wilson interval: for more trials on these same objects">
              95% interval
            </th>
            {hasColumn.cluster && (
              <th
                class="number"
                title="The 95% interval for other objects like these. Trials on one object are correlated."
              >
                For new objects
              </th>
            )}
            {hasColumn.score && <th class="number">Score of {maxRoundCount}</th>}
            <th class="number">Failures</th>
            {hasColumn.excluded && <th class="number">Not counted</th>}
          </tr>
        </thead>
        <tbody>{sortedRows.slice(0, visibleRowCount).map(renderRow)}</tbody>
      </table>
      {rows.length > visibleRowCount && (
        <button
          class="borderless show-more"
          onClick={() => setVisibleRowCount(visibleRowCount + ROW_COUNT_INCREMENT)}
        >
          Show more: {formatCountWithNoun(rows.length - visibleRowCount, "row")} left
        </button>
      )}
    </div>
  );
}
