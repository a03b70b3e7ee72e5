// The form that starts an evaluation or a single live trial of an object, and the evaluation's result.

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { api, getRates, isActive, unwrapData, type Rate } from "../api";
import { useAction, useRequest } from "../api/hooks";
import { CancelEvaluationButton } from "../results/EvaluationList";
import { buildTrialListHash } from "../results/rows";
import { buildRouteHash, navigateTo } from "../shell/route";
import { useServer } from "../shell/server";
import { useTaskLookup, type TaskTraits } from "../shell/tasks";
import { formatCount, formatCountWithNoun, formatInterval, formatPercent, formatSetup } from "../ui/format";
import { createSubmitHandler, NumberField } from "../ui/forms";
import { Card } from "../ui/layout";
import { CellKindTag, EvaluationProgress, RateBar } from "../ui/indicators";
import { parseSetupFields, PolicySelect, SetupFields } from "../ui/setup";
import { AsyncContent, ErrorNotice } from "../ui/states";
import { findSide, SideSelect, type SideSelectionProps } from "./sides";

const POLL_PERIOD_MS = 300;
const DEFAULT_ROBOT_TRIAL_COUNT = 10;
const DEFAULT_SIMULATED_TRIAL_COUNT = 200;
const NUMBER_WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"];

function describeSuccess({ is_chained, round_count }: TaskTraits): string {
  if (round_count > 1) return `All ${NUMBER_WORDS[round_count] ?? round_count} are retrieved`;
  return is_chained ? "It is retrieved" : "It stands up";
}

function RateSummary({
  row,
  evaluation_id,
  children,
}: {
  row: Rate;
  evaluation_id: string;
  children: ComponentChildren;
}) {
  const task = useTaskLookup()(row.task);
  if (row.rate == null) return null;
  const failureCount = row.trials - row.successes;
  return (
    <div class="result-summary">
      <p role="status">
        {describeSuccess(task)} in <b>{formatPercent(row.rate)}%</b> of{" "}
        {formatCountWithNoun(row.trials, "trial")}{" "}
        <span class="muted">({formatInterval(row.ci_low!, row.ci_high!)})</span>
      </p>
      <RateBar row={row} />
      <div class="row small">
        <CellKindTag source={row} />
        <span class="muted">
          {row.policy} · {formatSetup(row)}
          {task.round_count > 1 && ` · ${row.mean_score?.toFixed(2)} of ${task.round_count} on average`}
        </span>
        <a
          class="align-right"
          href={buildTrialListHash(row, { evaluation_id, success: String(!failureCount) })}
        >
          {failureCount ? `Replay ${formatCountWithNoun(failureCount, "failure")}` : "Replay them"}
        </a>
      </div>
      {children}
    </div>
  );
}

/** The side that the trials of `row` started on. */
function RecordedSide({ row, storedObject, selectedSide, onSideChange }: SideSelectionProps & { row: Rate }) {
  const side = findSide(storedObject, row.recorded_side);
  if (!side) return null;
  return (
    <div class="row">
      On side {side.side}: turn {side.description} toward the wall.
      {selectedSide !== String(side.side) && (
        <button class="small" onClick={() => onSideChange(String(side.side))}>
          Show this side
        </button>
      )}
    </div>
  );
}

function RehearsalResult({ id, ...sideSelection }: SideSelectionProps & { id: string }) {
  const { storedObject } = sideSelection;
  const loadState = useRequest(
    id,
    async (signal) => {
      const path = { evaluation_id: id };
      const evaluation = await unwrapData(
        api.GET("/v1/evaluations/{evaluation_id}", { params: { path }, signal }),
      );
      if (isActive(evaluation)) return { evaluation, rows: [] };
      return { evaluation, rows: await getRates({ ...path, object_id: storedObject.id }, signal) };
    },
    { getRefetchDelayMs: ({ evaluation }) => isActive(evaluation) && POLL_PERIOD_MS },
  );
  return (
    <AsyncContent loadState={loadState}>
      {({ evaluation, rows }) => (
        <>
          {isActive(evaluation) && (
            <div class="result-summary">
              <p class="muted">Rehearsing…</p>
              <div class="row">
                <EvaluationProgress evaluation={evaluation} />
                <CancelEvaluationButton id={id} onSuccess={loadState.reload} />
              </div>
            </div>
          )}
          {rows.map((row) => (
            <RateSummary row={row} evaluation_id={id}>
              <RecordedSide row={row} {...sideSelection} />
            </RateSummary>
          ))}
          {rows.some((row) => row.object_revision !== storedObject.revision) && (
            <p class="notice warning">The mass has changed since this rehearsal. Rehearse again.</p>
          )}
          {!isActive(evaluation) && (evaluation.status !== "finished" || evaluation.errors > 0) && (
            <p class="notice warning">
              The rehearsal ended as {evaluation.status}, with{" "}
              {formatCount(evaluation.done - evaluation.errors)} of{" "}
              {formatCountWithNoun(evaluation.total, "trial")} run.{" "}
              <a href={buildRouteHash("trials", { evaluation_id: id })}>See its trials</a>
            </p>
          )}
        </>
      )}
    </AsyncContent>
  );
}

export function RehearsalPanel({
  evaluationId,
  ...sideSelection
}: SideSelectionProps & { evaluationId?: string }) {
  const { storedObject } = sideSelection;
  const { isOperator } = useServer();
  const { isBusy, error, runAction } = useAction();
  const [isRobot, setIsRobot] = useState(false);
  const handleSubmit = createSubmitHandler((values) =>
    runAction(async () => {
      const policy = values.policy!;
      if (values.watch) {
        const body = { ...parseSetupFields(values), object_id: storedObject.id, policy, realtime: true };
        return navigateTo(`trials/${(await unwrapData(api.POST("/v1/trials", { body }))).id}`);
      }
      const body = {
        ...parseSetupFields(values),
        object_ids: [storedObject.id],
        policies: [policy],
        trials_per_object: +values.trials!,
      };
      const { id } = await unwrapData(api.POST("/v1/evaluations", { body }));
      return isRobot ? navigateTo("cells") : navigateTo(`objects/${storedObject.id}`, { evaluation: id });
    }),
  );
  const unavailableReason =
    (storedObject.can_stand === false &&
      "It cannot stand: the twin falls by itself from every face, so no policy could succeed.") ||
    (storedObject.archived_at && "It is archived. Add it again to run more trials.") ||
    (!isOperator && "Only an operator can start trials.");
  return (
    <Card
      title={isRobot ? "On the robot" : "Rehearsal"}
      note={
        isRobot
          ? "Trials of the object itself, on a robot."
          : "Trials of the twin in simulation, each from a start of its own."
      }
    >
      {evaluationId && <RehearsalResult id={evaluationId} {...sideSelection} />}
      {unavailableReason ? (
        <p class="notice">{unavailableReason}</p>
      ) : (
        <form class="stack flex-grow" onSubmit={handleSubmit}>
          <SetupFields onRobotSelectionChange={setIsRobot}>
            <PolicySelect />
            {!isRobot && <SideSelect {...sideSelection} />}
            <NumberField
              key={isRobot}
              label="Trials"
              name="trials"
              initialValue={isRobot ? DEFAULT_ROBOT_TRIAL_COUNT : DEFAULT_SIMULATED_TRIAL_COUNT}
              min={1}
              max={200_000}
              step={1}
              required
            />
          </SetupFields>
          <ErrorNotice error={error} />
          <div class="row align-bottom">
            <button class="primary large" aria-busy={isBusy}>
              {isRobot ? "Evaluate on the robot" : "Rehearse"}
            </button>
            <button class="large" name="watch" value="yes">
              {isRobot ? "Run one trial now" : "Watch one trial"}
            </button>
          </div>
        </form>
      )}
    </Card>
  );
}
