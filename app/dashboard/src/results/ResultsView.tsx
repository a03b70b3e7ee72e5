import { useMemo, useRef, useState } from "preact/hooks";
import { api, buildApiUrl, getRates, isActive, unwrapData, type Rate } from "../api";
import { useRequest } from "../api/hooks";
import { buildRouteHash, navigateTo, type Query } from "../shell/route";
import { useServer } from "../shell/server";
import { formatCountWithNoun } from "../ui/format";
import { Select } from "../ui/forms";
import { Card, Heading } from "../ui/layout";
import { AsyncContent, EmptyState } from "../ui/states";
import { Comparison } from "./Comparison";
import { EvaluationList, EvaluationSummary } from "./EvaluationList";
import { FilterBar } from "./FilterBar";
import { NewEvaluationForm } from "./NewEvaluationForm";
import { RateTable } from "./RateTable";
import { FailureCounts } from "./FailureCounts";
import { groupRowsIntoSeries, pickQueryParams, SHARED_FILTER_NAMES } from "./rows";
import { SizeChart } from "./SizeChart";

const ACTIVE_POLL_PERIOD_MS = 700;
const IDLE_POLL_PERIOD_MS = 5000;
const RATES_POLL_PERIOD_MS = 2000;
const GROUP_BY_OPTIONS = [
  ["", "setup"],
  ["shape", "class"],
  ["object", "object"],
] as const;
const DIMENSION_NAMES = ["Length", "Width", "Height"];

function ResultCharts({ rows, pooledRows }: { rows: Rate[]; pooledRows: Rate[] }) {
  const [dimensionIndex, setDimensionIndex] = useState(0);
  const { series, omittedCount } = useMemo(() => groupRowsIntoSeries(rows), [rows]);
  if (!series.length) return null;
  const omittedNote = omittedCount
    ? ` ${formatCountWithNoun(omittedCount, "smaller setup")} left out: filter to see them.`
    : "";
  const dimensionButtons = (
    <div class="segmented-control" role="group" aria-label="Dimension">
      {DIMENSION_NAMES.map((name, index) => (
        <button aria-pressed={index === dimensionIndex} onClick={() => setDimensionIndex(index)}>
          {name}
        </button>
      ))}
    </div>
  );
  const hasCauses = pooledRows.some(({ failure_causes = {} }) => Object.keys(failure_causes).length);
  return (
    <>
      {hasCauses && (
        <Card
          title="Failure causes"
          note={`What physically went wrong in simulation. Click one for its replays.${omittedNote}`}
        >
          <FailureCounts field="failure_cause" series={series} pooledRows={pooledRows} />
        </Card>
      )}
      <div class="columns wide-first">
        <Card
          title="Success against size"
          note={`A dot is an object: click it for its replays.${omittedNote}`}
          actions={dimensionButtons}
        >
          <SizeChart series={series} dimensionIndex={dimensionIndex} />
        </Card>
        <Card title="Failure reasons" note={`Click one for its replays.${omittedNote}`}>
          <FailureCounts field="failure_reason" series={series} pooledRows={pooledRows} />
        </Card>
      </div>
    </>
  );
}

/** Fetch the newest evaluations, plus `evaluation_id` if it is not among them. */
async function fetchEvaluations(evaluation_id: string | undefined, signal: AbortSignal) {
  const { items } = await unwrapData(api.GET("/v1/evaluations", { signal }));
  if (!evaluation_id || items.some(({ id }) => id === evaluation_id)) return items;
  return [
    ...items,
    await unwrapData(
      api.GET("/v1/evaluations/{evaluation_id}", { params: { path: { evaluation_id } }, signal }),
    ),
  ];
}

export function ResultsView({ query }: { query: Query }) {
  const { isOperator } = useServer();
  const [isCreating, setIsCreating] = useState(false);
  const { evaluation_id, group_by } = query;
  const filters = useMemo(
    () => pickQueryParams(query, SHARED_FILTER_NAMES),
    [JSON.stringify(pickQueryParams(query, SHARED_FILTER_NAMES))],
  );
  const evaluations = useRequest(evaluation_id, (signal) => fetchEvaluations(evaluation_id, signal), {
    getRefetchDelayMs: (items) => (items.some(isActive) ? ACTIVE_POLL_PERIOD_MS : IDLE_POLL_PERIOD_MS),
  });

  // Poll the rates while an evaluation is active, and fetch them once more whenever one ends.
  const isAnyActive = !!evaluations.value?.some(isActive);
  const endedIds = evaluations.value
    ?.flatMap((evaluation) => (isActive(evaluation) ? [] : evaluation.id))
    .join();
  const initialEndedIds = useRef<string | undefined>(undefined);
  initialEndedIds.current ??= endedIds;
  const refetchOptions = {
    getRefetchDelayMs: () => isAnyActive && RATES_POLL_PERIOD_MS,
    version: `${isAnyActive} ${endedIds === initialEndedIds.current || endedIds}`,
  };
  const fetchRates = (group_by: string | undefined, signal: AbortSignal) =>
    getRates({ ...filters, group_by }, signal);
  const objectRates = useRequest(filters, (signal) => fetchRates("object", signal), refetchOptions);
  const pooledRates = useRequest(filters, (signal) => fetchRates(undefined, signal), refetchOptions);
  const isGroupedOtherwise = !!group_by && group_by !== "object";
  const groupedRates = useRequest(
    [filters, group_by],
    async (signal) => (isGroupedOtherwise ? fetchRates(group_by, signal) : []),
    refetchOptions,
  );
  const tableRates = isGroupedOtherwise ? groupedRates : group_by ? objectRates : pooledRates;

  const charts = useMemo(
    () =>
      objectRates.value &&
      pooledRates.value && <ResultCharts rows={objectRates.value} pooledRows={pooledRates.value} />,
    [objectRates.value, pooledRates.value],
  );
  // The comparison is below the fold and costs as much as a table, so defer it until the rates load.
  const haveRatesLoaded = useRef(false);
  haveRatesLoaded.current ||= [objectRates, tableRates].every(({ value, error }) => value ?? error);
  const selectedEvaluation = evaluations.value?.find(({ id }) => id === evaluation_id);
  const handleStarted = (id: string) => {
    setIsCreating(false);
    navigateTo("results", { evaluation_id: id });
  };
  return (
    <>
      <Heading title="Results" note="A row never pools different setups, and a repeated seed counts once.">
        <a
          class="button"
          href={buildApiUrl("/v1/success-rates", { ...filters, group_by, format: "csv" })}
          download="success-rates.csv"
        >
          Download CSV
        </a>
        {isOperator && (
          <button
            class={isCreating ? "" : "primary"}
            aria-expanded={isCreating}
            onClick={() => setIsCreating(!isCreating)}
          >
            New evaluation
          </button>
        )}
      </Heading>
      {isCreating && <NewEvaluationForm onStarted={handleStarted} />}
      {selectedEvaluation && (
        <section class="card selected" aria-label="This evaluation">
          <EvaluationSummary evaluation={selectedEvaluation} onChange={evaluations.reload} />
        </section>
      )}
      <FilterBar path="results" query={query}>
        <Select
          label="Group by"
          options={GROUP_BY_OPTIONS}
          value={group_by}
          onChange={(grouping) => navigateTo("results", { ...query, group_by: grouping })}
        />
      </FilterBar>
      <AsyncContent loadState={tableRates}>
        {(rows) =>
          rows.length ? (
            <RateTable rows={rows} />
          ) : selectedEvaluation && isActive(selectedEvaluation) ? (
            <EmptyState title="The first trials are running" />
          ) : Object.keys(filters).length ? (
            <EmptyState title="No result matches">
              <a href={buildRouteHash("results")}>Clear the filters</a>
            </EmptyState>
          ) : (
            <EmptyState title="No results yet">
              Rehearse one of the <a href={buildRouteHash("objects")}>objects</a>, or start a new evaluation.
            </EmptyState>
          )
        }
      </AsyncContent>
      {charts}
      <AsyncContent loadState={evaluations}>
        {(items) => (
          <div class="columns">
            <Card title="Evaluations">
              <EvaluationList items={items} onChange={evaluations.reload} />
            </Card>
            <Card title="Paired comparison" note="Two policies on the same starts.">
              {haveRatesLoaded.current && <Comparison evaluations={items} query={query} />}
            </Card>
          </div>
        )}
      </AsyncContent>
    </>
  );
}
