// The paired comparison of two policies. `?a=` and `?b=` each have the form EVALUATION:POLICY.

import { api, unwrapData, type Evaluation, type PolicyComparison } from "../api";
import { useRequest } from "../api/hooks";
import { navigateTo, type Query } from "../shell/route";
import { formatCode, formatCount, formatCountWithNoun, formatDateTime } from "../ui/format";
import { Select } from "../ui/forms";
import { Facts } from "../ui/layout";
import { CellKindTag, toCssPercent } from "../ui/indicators";
import { AsyncContent, EmptyState } from "../ui/states";
import { formatEvaluationObjects } from "./EvaluationList";

const AXIS_MARGIN_FACTOR = 1.15;
const POLL_PERIOD_MS = 1500;

const formatPercentagePoints = (difference: number) =>
  `${difference < 0 ? "−" : "+"}${Math.abs(difference * 100).toFixed(1)}`;

function ComparisonResult({ comparison }: { comparison: PolicyComparison }) {
  const [labelA, labelB] =
    comparison.a.policy === comparison.b.policy ? ["A", "B"] : [comparison.a.policy, comparison.b.policy];
  const headline = {
    "a is better": `${labelA} is better`,
    "b is better": `${labelB} is better`,
    equivalent: `Equivalent, within ${+(comparison.margin * 100).toFixed(1)} points`,
    "too few trials": "Too few trials to tell",
  }[comparison.verdict];
  const axisHalfRange =
    AXIS_MARGIN_FACTOR *
    Math.max(Math.abs(comparison.ci_low ?? 0), Math.abs(comparison.ci_high ?? 0), comparison.margin);
  const toAxisFraction = (difference: number) => 0.5 + difference / axisHalfRange / 2;
  const otherDifferences = comparison.differs_in.filter((name) => !name.startsWith("policy"));
  return (
    <>
      <div class="result-summary">
        <div class="row">
          <p role="status">{headline}</p>
          {!comparison.complete && <span class="tag running">so far</span>}
          <CellKindTag source={comparison.a} />
          {comparison.b.cell !== comparison.a.cell && <CellKindTag source={comparison.b} />}
        </div>
        {comparison.difference != null && (
          <>
            <span class="rate-bar difference" aria-hidden>
              <i
                style={{
                  left: toCssPercent(toAxisFraction(comparison.ci_low!)),
                  right: toCssPercent(1 - toAxisFraction(comparison.ci_high!)),
                }}
              />
              <b style={{ left: toCssPercent(toAxisFraction(comparison.difference)) }} />
            </span>
            <div class="axis-labels muted small" aria-hidden>
              <span>← {labelB} better</span>
              <span>{labelA} better →</span>
            </div>
            <div>
              <b>{formatPercentagePoints(comparison.difference)} points</b> for {labelA} (
              {formatPercentagePoints(comparison.ci_low!)} to {formatPercentagePoints(comparison.ci_high!)})
              over {formatCountWithNoun(comparison.pairs, "shared start")}, p{" "}
              {comparison.p_value < 0.001 ? "< 0.001" : `= ${comparison.p_value.toFixed(3)}`}
            </div>
          </>
        )}
      </div>
      <Facts
        entries={{
          "Both succeeded": formatCount(comparison.both),
          [`Only ${labelA}`]: formatCount(comparison.only_a),
          [`Only ${labelB}`]: formatCount(comparison.only_b),
          Neither: formatCount(comparison.neither),
        }}
      />
      {otherDifferences.length > 0 && (
        <p class="notice warning">The sides differ in {formatCode(otherDifferences.join(", "))}.</p>
      )}
    </>
  );
}

export function Comparison({ evaluations, query }: { evaluations: Evaluation[]; query: Query }) {
  const defaultEvaluation = evaluations.find(
    ({ id, policies }) => policies.length > 1 && id === (query.evaluation_id ?? id),
  );
  const [a, b] = [query.a, query.b].map(
    (side, index) =>
      side ?? (defaultEvaluation && `${defaultEvaluation.id}:${defaultEvaluation.policies[index]}`),
  );
  const loadState = useRequest(
    [a, b],
    async (signal) =>
      a && b ? unwrapData(api.GET("/v1/comparisons", { params: { query: { a, b } }, signal })) : null,
    { getRefetchDelayMs: (comparison) => !!comparison && !comparison.complete && POLL_PERIOD_MS },
  );
  const sideOptions = evaluations.flatMap((evaluation) =>
    evaluation.policies.map(
      (policy) =>
        [
          `${evaluation.id}:${policy}`,
          `${policy} · ${formatEvaluationObjects(evaluation)} · ${evaluation.conditions} · ${formatDateTime(evaluation.created_at)}`,
        ] as const,
    ),
  );
  const renderSideSelect = (name: "a" | "b", value?: string) => (
    <Select
      label={name.toUpperCase()}
      options={[["", "choose"], ...sideOptions]}
      value={value}
      onChange={(side) => navigateTo("results", { ...query, a, b, [name]: side })}
    />
  );
  return (
    <>
      {sideOptions.length > 1 && (
        <div class="fields">
          {renderSideSelect("a", a)}
          {renderSideSelect("b", b)}
        </div>
      )}
      <AsyncContent loadState={loadState}>
        {(comparison) =>
          comparison ? (
            <ComparisonResult comparison={comparison} />
          ) : (
            <EmptyState title="Nothing to compare yet">
              Evaluate two policies together, or choose two that ran with one seed.
            </EmptyState>
          )
        }
      </AsyncContent>
    </>
  );
}
