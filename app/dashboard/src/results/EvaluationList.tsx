import { useState } from "preact/hooks";
import { api, isActive, type Evaluation } from "../api";
import { useAction } from "../api/hooks";
import { buildRouteHash } from "../shell/route";
import { useServer } from "../shell/server";
import { formatCountWithNoun, formatDateTime, formatSetup } from "../ui/format";
import { CellKindTag, EvaluationProgress } from "../ui/indicators";
import { EmptyState, ErrorNotice } from "../ui/states";

const INITIAL_ROW_COUNT = 5;

export const formatEvaluationObjects = ({ suite, object_ids }: Evaluation) =>
  suite ? `Suite ${suite}` : formatCountWithNoun(object_ids?.length ?? 0, "object");

export function CancelEvaluationButton({ id, onSuccess }: { id: string; onSuccess(): void }) {
  const { isOperator } = useServer();
  const { isBusy, error, runAction } = useAction();
  const params = { path: { evaluation_id: id } };
  const cancelEvaluation = () =>
    runAction(() => api.POST("/v1/evaluations/{evaluation_id}/cancel", { params }).then(onSuccess));
  return isOperator ? (
    <>
      <button class="small" aria-busy={isBusy} onClick={cancelEvaluation}>
        Cancel
      </button>
      <ErrorNotice error={error} />
    </>
  ) : null;
}

export const EvaluationSummary = ({ evaluation, onChange }: { evaluation: Evaluation; onChange(): void }) => (
  <div class="summary-row">
    <div>
      <a href={buildRouteHash("results", { evaluation_id: evaluation.id })}>
        {formatEvaluationObjects(evaluation)}: {evaluation.policies.join(", ")}
      </a>
      <p class="muted small">
        {formatSetup(evaluation)} · {formatCountWithNoun(evaluation.total, "trial")} ·{" "}
        {formatDateTime(evaluation.created_at)}
      </p>
    </div>
    <div class="row compact">
      {isActive(evaluation) ? (
        <>
          <EvaluationProgress evaluation={evaluation} />
          <CancelEvaluationButton id={evaluation.id} onSuccess={onChange} />
        </>
      ) : (
        <span class={`tag ${evaluation.status}`}>{evaluation.status}</span>
      )}
      {evaluation.errors > 0 && (
        <a
          class="tag failure"
          href={buildRouteHash("trials", { evaluation_id: evaluation.id, status: "error" })}
        >
          {formatCountWithNoun(evaluation.errors, "error")}
        </a>
      )}
      <CellKindTag source={evaluation} />
    </div>
  </div>
);

export function EvaluationList({ items, onChange }: { items: Evaluation[]; onChange(): void }) {
  const [isExpanded, setIsExpanded] = useState(false);
  if (!items.length)
    return (
      <EmptyState title="No evaluations yet">An evaluation gives each policy the same starts.</EmptyState>
    );
  return (
    <div>
      {items.slice(0, isExpanded ? undefined : INITIAL_ROW_COUNT).map((evaluation) => (
        <EvaluationSummary key={evaluation.id} evaluation={evaluation} onChange={onChange} />
      ))}
      {!isExpanded && items.length > INITIAL_ROW_COUNT && (
        <button class="borderless show-more" onClick={() => setIsExpanded(true)}>
          Show {items.length - INITIAL_ROW_COUNT} more
        </button>
      )}
    </div>
  );
}
