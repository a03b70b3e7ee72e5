// The operator's controls for each cell state.

import { useEffect, useState } from "preact/hooks";
import { api, getRequestTimeHeaders, unwrapData } from "../api";
import { useAction } from "../api/hooks";
import { CancelEvaluationButton } from "../results/EvaluationList";
import { buildRouteHash } from "../shell/route";
import { useServer } from "../shell/server";
import { formatCode, formatMillimetres } from "../ui/format";
import { Select } from "../ui/forms";
import { ErrorNotice } from "../ui/states";
import { getCellRequestOptions, useCells, type Cell } from "./state";
import { useTrialSetup } from "./trialSetup";

const NON_FAULT_REASONS = ["not_enabled", "stopped", "cancelled"];
const INPUT_DELAY_MS = 600;

function DisabledControls({ cell }: { cell: Cell }) {
  const { isOperator } = useServer();
  const { isBusy, error, runAction } = useAction();
  const enableCell = () => runAction(() => api.POST("/v1/cells/{name}/enable", getCellRequestOptions(cell)));
  const isShownAsDeviceFault = cell.device_faults.some(({ detail }) => detail === cell.detail);
  return (
    <>
      {!isShownAsDeviceFault && (
        <p class={NON_FAULT_REASONS.includes(cell.reason!) ? "notice" : "notice failure"}>
          <b class="reason">{formatCode(cell.reason!)}.</b> {cell.detail}
        </p>
      )}
      {error?.message !== cell.detail && <ErrorNotice error={error} />}
      {isOperator && (
        <div class="stack align-bottom">
          <p class="muted">
            Enabling moves nothing, but lets anyone with the key start the arm. Clear the cell first, and keep
            the emergency stop at hand: this page's Stop is not safety-rated.
          </p>
          <div class="row">
            <button class="primary large" aria-busy={isBusy} onClick={enableCell}>
              Enable
            </button>
          </div>
        </div>
      )}
    </>
  );
}

interface IdleControlsProps {
  cell: Cell;
  /** Owned by `CellControls`, so that the error of a request rejected by a stop survives the state change. */
  action: ReturnType<typeof useAction>;
}

function IdleControls({ cell, action: { isBusy, error, runAction } }: IdleControlsProps) {
  const { isOperator, skills } = useServer();
  const [setup, updateSetup] = useTrialSetup(cell);
  if (!isOperator) return <p class="muted">Only an operator can start trials.</p>;
  const captureAndRun = () =>
    runAction(async () => {
      const headers = getRequestTimeHeaders();
      const { id } = await unwrapData(
        api.POST("/v1/cells/{name}/capture", { ...getCellRequestOptions(cell), headers }),
      );
      await api.POST("/v1/trials", { body: { object_id: id, cell: cell.name, ...setup }, headers });
    });
  const captureObject = () =>
    runAction(async () => {
      location.hash = buildRouteHash(
        `objects/${(await unwrapData(api.POST("/v1/cells/{name}/capture", getCellRequestOptions(cell)))).id}`,
      );
    });
  const parkArm = () => runAction(() => api.POST("/v1/cells/{name}/park", getCellRequestOptions(cell)));
  return (
    <form class="stack flex-grow" onSubmit={(event) => event.preventDefault()}>
      <p class="muted">
        Lay one object by the wall and stand clear. A trial measures it, and then the arm moves at once.
      </p>
      <div class="fields">
        <Select
          label="Policy"
          options={skills.policies}
          value={setup.policy}
          onChange={(policy) => updateSetup({ policy })}
        />
        <Select
          label="Task"
          options={cell.tasks}
          value={setup.task}
          onChange={(task) => updateSetup({ task })}
        />
        <Select
          label="Tracker"
          options={cell.trackers}
          value={setup.tracker}
          onChange={(tracker) => updateSetup({ tracker })}
        />
      </div>
      <ErrorNotice error={error} />
      <div class="row align-bottom">
        {/* There is no submit button, because Enter in a field must not start the arm. */}
        <button type="button" class="primary large" aria-busy={isBusy} onClick={captureAndRun}>
          Capture and run
        </button>
        <button type="button" class="large" onClick={captureObject}>
          Capture only
        </button>
        <button
          type="button"
          class="large"
          onClick={parkArm}
          title="Put down what the fingers hold, and go home"
        >
          Go home
        </button>
      </div>
    </form>
  );
}

function ReservedControls({ cell }: { cell: Cell }) {
  const { isOperator } = useServer();
  const { isBusy, error, runAction } = useAction();
  const scheduledTrial = (cell.running ?? cell.waiting_for)!;
  const body = { trial_id: scheduledTrial.trial_id };
  const confirmPlacement = () =>
    runAction(() => api.POST("/v1/cells/{name}/ready", { ...getCellRequestOptions(cell), body }));
  return (
    <>
      <div class="result-summary">
        <p role="status">
          {cell.running ? "Running on " : "Lay down "}
          <b>
            <bdi>{scheduledTrial.object_name}</bdi>
          </b>
        </p>
        <span class="muted">
          {formatMillimetres(scheduledTrial.size_m)} · {scheduledTrial.task} · {scheduledTrial.policy} policy
        </span>
        {cell.evaluation_id && (
          <div class="row">
            <span class="progress">
              <progress
                value={scheduledTrial.number - 1}
                max={scheduledTrial.total}
                aria-label="Trials done"
              />
              <a class="small" href={buildRouteHash("results", { evaluation_id: cell.evaluation_id })}>
                Trial {scheduledTrial.number} of {scheduledTrial.total}
              </a>
            </span>
            <CancelEvaluationButton id={cell.evaluation_id} onSuccess={() => {}} />
          </div>
        )}
      </div>
      <ErrorNotice error={error} />
      <div class="row align-bottom">
        {cell.running ? (
          <a class="button large" href={buildRouteHash(`trials/${scheduledTrial.trial_id}`)}>
            Watch in 3D
          </a>
        ) : (
          isOperator && (
            <>
              <button class="primary large" aria-busy={isBusy} onClick={confirmPlacement}>
                Object is in place
              </button>
              <span class="muted">Stand clear first: the arm moves at once.</span>
            </>
          )
        )}
      </div>
    </>
  );
}

function DebouncedControls({ cell, action }: IdleControlsProps) {
  // The buttons of successive states share a position. Without the delay, a double click on Enable would
  // start the arm.
  const [isInputEnabled, setIsInputEnabled] = useState(false);
  useEffect(() => {
    const timer = setTimeout(() => setIsInputEnabled(true), INPUT_DELAY_MS);
    return () => clearTimeout(timer);
  }, []);
  return (
    <fieldset class="stack flex-grow unstyled" disabled={!isInputEnabled}>
      {cell.state === "disabled" && <DisabledControls cell={cell} />}
      {cell.state === "idle" && <IdleControls cell={cell} action={action} />}
      {cell.state === "parking" && <p class="notice">Putting down what it holds, and going home.</p>}
      {(cell.state === "waiting" || cell.state === "running") && <ReservedControls cell={cell} />}
    </fieldset>
  );
}

export function CellControls({ cell }: { cell: Cell }) {
  const { isStale } = useCells();
  const action = useAction();
  if (isStale)
    return (
      <p class="notice failure">
        The server is not reporting this cell's state, and the arm may be moving. If Stop gets no answer, use
        the emergency stop.
      </p>
    );
  return (
    <DebouncedControls key={`${cell.state} ${cell.waiting_for?.trial_id}`} cell={cell} action={action} />
  );
}
