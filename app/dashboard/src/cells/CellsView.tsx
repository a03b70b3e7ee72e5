import { api, isActive, unwrapData } from "../api";
import { useRequest } from "../api/hooks";
import { buildRouteHash } from "../shell/route";
import { formatCode, formatDateTime } from "../ui/format";
import { Card, Heading } from "../ui/layout";
import { CellKindTag, OutcomeTag } from "../ui/indicators";
import { AsyncContent, EmptyState, Loading } from "../ui/states";
import { CameraPreview } from "./CameraPreview";
import { CellControls } from "./CellControls";
import { OverruleButton } from "./OverruleButton";
import { CELL_STATE_TAGS, useCells, type Cell } from "./state";

const POLL_PERIOD_MS = 1500;
const LATEST_TRIAL_COUNT = 6;

function LatestTrials({ cell }: { cell: Cell }) {
  const loadState = useRequest(
    cell.name,
    async (signal) => {
      // Query by status: the queued trials of an evaluation are the newest, and would fill the list.
      const pageRequests = (["running", "finished", "error"] as const).map((status) =>
        unwrapData(
          api.GET("/v1/trials", {
            params: { query: { cell: cell.name, status, limit: LATEST_TRIAL_COUNT } },
            signal,
          }),
        ),
      );
      const trials = (await Promise.all(pageRequests)).flatMap(({ items }) => items);
      const uniqueTrials = [...new Map(trials.map((trial) => [trial.id, trial])).values()];
      return uniqueTrials
        .sort((a, b) => Date.parse(b.started_at!) - Date.parse(a.started_at!))
        .slice(0, LATEST_TRIAL_COUNT);
    },
    {
      version: `${cell.state} ${cell.running?.trial_id}`,
      getRefetchDelayMs: (trials) => (cell.running || trials.some(isActive)) && POLL_PERIOD_MS,
    },
  );
  return (
    <Card
      title="Latest trials"
      note="The tracker scores each. If it is wrong, overrule it: your verdict counts, and both are kept."
      actions={
        <a class="button small" href={buildRouteHash("results", { cell: cell.name })}>
          Results
        </a>
      }
    >
      <AsyncContent loadState={loadState}>
        {(trials) =>
          trials.length ? (
            <div>
              {trials.map((trial) => (
                <div class="summary-row" key={trial.id}>
                  <div>
                    <a href={buildRouteHash(`trials/${trial.id}`)}>
                      <bdi>{trial.object_name}</bdi>
                    </a>
                    <p class="muted small">
                      {[
                        trial.policy,
                        trial.task,
                        trial.tracker,
                        formatDateTime(trial.started_at!),
                        trial.error,
                      ]
                        .filter(Boolean)
                        .join(" · ")}
                    </p>
                  </div>
                  <div class="row compact">
                    <OutcomeTag trial={trial} />
                    <OverruleButton trial={trial} onSuccess={loadState.reload} isSmall />
                  </div>
                </div>
              ))}
            </div>
          ) : (
            <EmptyState title="No trial has run here">
              Enable the cell, then capture an object and run one.
            </EmptyState>
          )
        }
      </AsyncContent>
    </Card>
  );
}

function CellPanel({ cell }: { cell: Cell }) {
  const { ageS, isStale } = useCells();
  const [stateLabel, stateClass] = isStale ? ["Unknown", "failure"] : CELL_STATE_TAGS[cell.state];
  const limitsText = `At most ${+(cell.speed_limit_m_s * 1000).toFixed(1)} mm/s and ${cell.force_limit_n} N`;
  const statusTags = (
    <>
      <span class="muted small">Updated {ageS || "under 1"} s ago</span>
      <CellKindTag source={{ cell: cell.cell_kind, cell_kind: cell.cell_kind }} />
      <span class={`tag ${stateClass}`} role="status">
        {stateLabel}
      </span>
    </>
  );
  return (
    <>
      <div class="columns wide-first">
        <CameraPreview cell={cell} />
        <Card title={cell.name} note={limitsText} actions={statusTags}>
          {!isStale &&
            cell.device_faults.map(({ reason, detail }) => (
              <p class="notice failure">
                <b class="reason">{formatCode(reason)}.</b> {detail}
              </p>
            ))}
          <CellControls cell={cell} />
        </Card>
      </div>
      <LatestTrials cell={cell} />
    </>
  );
}

export function CellsView() {
  const { cells, isStale } = useCells();
  return (
    <>
      <Heading
        title="Cells"
        note="A cell moves only while it is enabled, and any stop or fault disables it."
      />
      {!cells ? (
        isStale ? (
          <p class="notice failure">The server has not reported its cells.</p>
        ) : (
          <Loading />
        )
      ) : cells.length ? (
        cells.map((cell) => <CellPanel key={cell.name} cell={cell} />)
      ) : (
        <EmptyState title="This server has no robot cell">
          To try one without a robot, run <code>upend cell emulate --write cell.toml</code>. Then set{" "}
          <code>UPEND_API_KEY</code> and run <code>upend serve --cell cell.toml</code>.
        </EmptyState>
      )}
    </>
  );
}
