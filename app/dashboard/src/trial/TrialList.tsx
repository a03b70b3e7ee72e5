import { api, isActive, unwrapData, type Trial } from "../api";
import { useRequest } from "../api/hooks";
import { FilterBar } from "../results/FilterBar";
import { pickQueryParams, SHARED_FILTER_NAMES } from "../results/rows";
import { buildRouteHash, navigateTo, type Query } from "../shell/route";
import { formatCode, formatDateTime, formatSetup } from "../ui/format";
import { Select } from "../ui/forms";
import { Heading, Pagination } from "../ui/layout";
import { CellKindTag, OutcomeTag } from "../ui/indicators";
import { AsyncContent, EmptyState } from "../ui/states";

const POLL_PERIOD_MS = 1000;
const PAGE_SIZE = 50;
const OUTCOME_OPTIONS = [
  ["", "any"],
  ["false", "failed"],
  ["true", "succeeded"],
] as const;

async function fetchTrials(query: Query, signal: AbortSignal) {
  const filters = pickQueryParams(query, [
    ...SHARED_FILTER_NAMES,
    "success",
    "status",
    "failure_reason",
    "failure_cause",
    "counted",
    "cursor",
  ]);
  const page = await unwrapData(
    api.GET("/v1/trials", { params: { query: { ...filters, limit: PAGE_SIZE } }, signal }),
  );
  return { trials: page.items, cursor: page.next_cursor ?? undefined };
}

const TrialRow = ({ trial }: { trial: Trial }) => (
  <tr>
    <th scope="row" class="name">
      <a class="stretched-link" href={buildRouteHash(`trials/${trial.id}`)}>
        <bdi>{trial.object_name}</bdi>
      </a>
    </th>
    <td>
      <OutcomeTag trial={trial} />
      {trial.failure_cause && <div class="muted small">{formatCode(trial.failure_cause)}</div>}
    </td>
    <td>
      <CellKindTag source={trial} />
    </td>
    <td>{trial.policy}</td>
    <td class="muted wrap-text">{formatSetup(trial)}</td>
    <td class="number wide-screen-only">{trial.steps}</td>
    <td class="number">{trial.final_tilt_deg != null && `${trial.final_tilt_deg.toFixed(1)}°`}</td>
    <td class="number wide-screen-only">
      {trial.peak_force_n != null && `${trial.peak_force_n.toFixed(1)} N`}
    </td>
    <td class="number muted wide-screen-only">{formatDateTime(trial.created_at)}</td>
  </tr>
);

export function TrialList({ query }: { query: Query }) {
  const loadState = useRequest(query, (signal) => fetchTrials(query, signal), {
    getRefetchDelayMs: ({ trials }) => trials.some(isActive) && POLL_PERIOD_MS,
  });
  return (
    <>
      <Heading
        title={query.success === "false" ? "Failed trials" : "Trials"}
        note="Newest first. Open one to replay it."
      />
      <FilterBar path="trials" query={query}>
        <Select
          label="Outcome"
          options={OUTCOME_OPTIONS}
          value={query.success}
          onChange={(success) =>
            navigateTo("trials", {
              ...query,
              success,
              failure_reason: null,
              failure_cause: null,
              cursor: null,
            })
          }
        />
      </FilterBar>
      <AsyncContent loadState={loadState}>
        {({ trials, cursor }) => (
          <>
            {trials.length ? (
              <div class="card scrollable">
                <table>
                  <thead>
                    <tr>
                      <th>Object</th>
                      <th>Outcome</th>
                      <th>Cell</th>
                      <th>Policy</th>
                      <th>Setup</th>
                      <th class="number wide-screen-only">Steps</th>
                      <th class="number">Final tilt</th>
                      <th class="number wide-screen-only">Peak force</th>
                      <th class="number wide-screen-only">Created</th>
                    </tr>
                  </thead>
                  <tbody>
                    {trials.map((trial) => (
                      <TrialRow key={trial.id} trial={trial} />
                    ))}
                  </tbody>
                </table>
              </div>
            ) : Object.keys(query).length ? (
              <EmptyState title="No trial matches">
                <a href={buildRouteHash("trials")}>Clear the filters</a>
              </EmptyState>
            ) : (
              <EmptyState title="No trials yet">
                Open one of the <a href={buildRouteHash("objects")}>objects</a> and choose “Watch one trial”.
              </EmptyState>
            )}
            <Pagination path="trials" query={query} nextCursor={cursor} />
          </>
        )}
      </AsyncContent>
    </>
  );
}
