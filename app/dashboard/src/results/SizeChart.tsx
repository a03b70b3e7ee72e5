// Success rate against size: a point per object, and a trend line through the pooled rate of each size bin.

import type { Rate } from "../api";
import { formatCount, formatMillimetres } from "../ui/format";
import { CellKindTag } from "../ui/indicators";
import { buildTrialListHash, type Series } from "./rows";

const SERIES_OFFSET = 2.5;
const DENSE_POINT_COUNT = 100;
const WIDTH = 640;
const HEIGHT = 290;
const MARGIN = { left: 44, right: 16, top: 12, bottom: 28 };
const BIN_COUNT = 6;
/** With fewer rows, the trend line would only connect the individual points. */
const MIN_TREND_ROW_COUNT = 2 * BIN_COUNT;

/** `dimensionIndex` selects length (0), width (1) or height (2). */
export function SizeChart({ series, dimensionIndex }: { series: Series[]; dimensionIndex: number }) {
  const getSizeMm = (row: Rate) => row.size_m![dimensionIndex]! * 1000;
  const sizesMm = series.flatMap(({ rows }) => rows.map(getSizeMm));
  const minSizeMm = sizesMm.reduce((a, b) => Math.min(a, b));
  const maxSizeMm = sizesMm.reduce((a, b) => Math.max(a, b));
  const tickStepMm = maxSizeMm - minSizeMm > 160 ? 50 : maxSizeMm - minSizeMm > 60 ? 20 : 10;
  const axisMinMm = Math.floor(minSizeMm / tickStepMm) * tickStepMm;
  const axisMaxMm = Math.max(axisMinMm + tickStepMm, Math.ceil(maxSizeMm / tickStepMm) * tickStepMm);
  const toChartX = (sizeMm: number) =>
    MARGIN.left + ((sizeMm - axisMinMm) / (axisMaxMm - axisMinMm)) * (WIDTH - MARGIN.left - MARGIN.right);
  const toChartY = (rate: number) => MARGIN.top + (1 - rate) * (HEIGHT - MARGIN.top - MARGIN.bottom);

  function computeTrendPoints(rows: Rate[]) {
    const bins = Array.from({ length: BIN_COUNT }, () => ({ successes: 0, trials: 0, weightedSizeMm: 0 }));
    // Use one row per object: its latest revision, which the API lists first.
    for (const row of new Map(rows.toReversed().map((row) => [row.object_id, row])).values()) {
      const bin =
        bins[
          Math.min(
            BIN_COUNT - 1,
            Math.floor(((getSizeMm(row) - minSizeMm) / (maxSizeMm - minSizeMm || 1)) * BIN_COUNT),
          )
        ]!;
      bin.successes += row.successes;
      bin.trials += row.trials;
      bin.weightedSizeMm += getSizeMm(row) * row.trials;
    }
    return bins.flatMap(({ successes, trials, weightedSizeMm }) =>
      trials ? [toChartX(weightedSizeMm / trials), toChartY(successes / trials)] : [],
    );
  }

  return (
    <>
      <svg
        class={sizesMm.length > DENSE_POINT_COUNT ? "chart dense" : "chart"}
        viewBox={`0 0 ${WIDTH} ${HEIGHT}`}
        role="img"
        aria-label="A dot for each object. Group the table by object for the same figures."
      >
        {[0, 0.25, 0.5, 0.75, 1].map((rate) => (
          <>
            <line x1={MARGIN.left} x2={WIDTH - MARGIN.right} y1={toChartY(rate)} y2={toChartY(rate)} />
            <text x={MARGIN.left - 10} y={toChartY(rate) + 4} text-anchor="end">
              {rate * 100}%
            </text>
          </>
        ))}
        {Array.from(
          { length: (axisMaxMm - axisMinMm) / tickStepMm + 1 },
          (_, index) => axisMinMm + index * tickStepMm,
        ).map((sizeMm) => (
          <text x={toChartX(sizeMm)} y={HEIGHT - 6} text-anchor="middle">
            {sizeMm === axisMinMm ? `${sizeMm} mm` : sizeMm}
          </text>
        ))}
        {series.map(({ index, rows }) => (
          // Offset each series slightly, so that equal rates on one object do not overlap.
          <g
            class={`series-${index}`}
            transform={`translate(${(index - (series.length - 1) / 2) * SERIES_OFFSET})`}
          >
            {rows.map((row) => (
              <circle
                cx={toChartX(getSizeMm(row))}
                cy={toChartY(row.rate!)}
                onClick={() => (location.hash = buildTrialListHash(row, { success: String(row.rate === 1) }))}
              >
                <title>{`${row.object}, ${formatMillimetres(row.size_m!)}: ${formatCount(row.successes)} of ${formatCount(row.trials)}`}</title>
              </circle>
            ))}
          </g>
        ))}
        {series.map(
          ({ index, rows }) =>
            rows.length >= MIN_TREND_ROW_COUNT && (
              <polyline class={`series-${index}`} points={computeTrendPoints(rows).join(" ")} />
            ),
        )}
      </svg>
      <div class="row small">
        {series.map(({ label, index, rows }) => (
          <span class={`series series-${index}`}>
            {label} <CellKindTag source={rows[0]} />
          </span>
        ))}
      </div>
    </>
  );
}
