// A time series of one quantity, with a line per trial. Clicking or dragging on it seeks.

import { useEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import "uplot/dist/uPlot.min.css";
import { NOMINAL_FORCE_LIMIT_N, type Frame } from "../api";
import { formatNewtons } from "../ui/format";
import { toCssPercent } from "../ui/indicators";
import { getThemeColor, useIsDarkMode } from "../ui/theme";
import type { Playback } from "./playback";
import { findFrameInterval } from "./stream";

export interface Quantity {
  title: string;
  unit: string;
  fractionDigits: number;
  /** The y axis spans at least 0 to this value. */
  minAxisMax: number;
  /** Drawn as a dashed horizontal line. */
  limit?: { value: number; label: string };
  tickSteps: number[];
  /** Shown if no frame has a value. */
  emptyMessage?: string;
  getValue(frame: Frame): number | null | undefined;
}

export const TILT_QUANTITY: Quantity = {
  title: "Tilt from upright",
  unit: "°",
  fractionDigits: 1,
  minAxisMax: 90,
  tickSteps: [15, 30, 45, 90],
  getValue: (frame) => frame.tilt_deg,
};
export const PROXIMITY_QUANTITY: Quantity = {
  title: "Proximity to the next skill",
  unit: "",
  fractionDigits: 2,
  minAxisMax: 1,
  tickSteps: [0.25, 0.5, 1],
  emptyMessage: "Only a learned transition predicts this.",
  getValue: (frame) => frame.proximity,
};

export const createForceQuantity = (limitN: number | null | undefined): Quantity => ({
  title: "Wrist force",
  unit: " N",
  fractionDigits: 1,
  minAxisMax: limitN ?? NOMINAL_FORCE_LIMIT_N,
  limit: limitN ? { value: limitN, label: `limit ${formatNewtons(limitN)} per axis` } : undefined,
  tickSteps: [2, 5, 10, 20, 50, 100, 1000],
  getValue: (frame) => Math.hypot(...frame.force_n),
});

function drawLimitLine(plot: uPlot, value: number) {
  const { ctx: context, bbox } = plot;
  const yPx = plot.valToPos(value, "y", true);
  context.save();
  context.strokeStyle = getThemeColor("force");
  context.lineWidth = uPlot.pxRatio;
  context.setLineDash([4 * uPlot.pxRatio, 4 * uPlot.pxRatio]);
  context.beginPath();
  context.moveTo(bbox.left, yPx);
  context.lineTo(bbox.left + bbox.width, yPx);
  context.stroke();
  context.restore();
}

function buildPlotOptions(
  { minAxisMax, limit, unit, tickSteps, emptyMessage }: Quantity,
  lineCount: number,
): uPlot.Options {
  const axis = {
    stroke: getThemeColor("muted"),
    font: `11px ${getComputedStyle(document.body).fontFamily}`,
    grid: { stroke: getThemeColor("divider"), width: 1 },
    ticks: { show: false },
  };
  const buildSeriesOptions = (_: unknown, index: number) => ({
    stroke: getThemeColor(`series-${index}`),
    width: 2,
    // An intermittent quantity may have a single sample, which a line alone would not show.
    points: { show: !!emptyMessage, size: 4, fill: getThemeColor(`series-${index}`) },
  });
  return {
    width: 0,
    height: 0,
    padding: [8, 10, 0, 0],
    legend: { show: false },
    cursor: { show: false },
    hooks: { draw: limit ? [(plot) => drawLimitLine(plot, limit.value)] : [] },
    scales: { x: { time: false }, y: { range: (_, _low, high) => [0, Math.max(minAxisMax, high ?? 0)] } },
    axes: [
      {
        ...axis,
        size: 24,
        grid: { show: false },
        values: (_, tickValues) => tickValues.map((t) => `${t} s`),
      },
      {
        ...axis,
        size: 40,
        space: 24,
        incrs: tickSteps,
        values: (_, tickValues) => tickValues.map((value) => value + unit),
      },
    ],
    series: [{}, ...Array.from({ length: lineCount }, buildSeriesOptions)],
  };
}

export function Plot({
  quantity,
  trajectories,
  playback,
}: {
  quantity: Quantity;
  trajectories: Frame[][];
  playback: Playback;
}) {
  const containerRef = useRef<HTMLDivElement>(null);
  const [chart, setChart] = useState<{ plot: uPlot; playhead: HTMLElement }>();
  const isDarkMode = useIsDarkMode();

  useEffect(() => {
    const plot = new uPlot(buildPlotOptions(quantity, trajectories.length), undefined, containerRef.current!);
    const playhead = plot.over.appendChild(
      Object.assign(document.createElement("i"), { className: "playhead" }),
    );
    const resizeObserver = new ResizeObserver(([entry]) => plot.setSize(entry!.contentRect));
    resizeObserver.observe(containerRef.current!);
    setChart({ plot, playhead });
    return () => {
      resizeObserver.disconnect();
      plot.destroy();
    };
  }, [isDarkMode, trajectories.length, quantity.limit?.value]);

  useEffect(() => {
    if (chart?.plot.series.length !== trajectories.length + 1) return;
    const lines = trajectories.map((frames) => [
      frames.map(({ t }) => t),
      frames.map((frame) => quantity.getValue(frame) ?? null),
    ]);
    chart.plot.setData(uPlot.join(lines as uPlot.AlignedData[]));
  }, [chart, trajectories[0], trajectories[1]]);

  const durationS = Math.max(...trajectories.map((frames) => frames.at(-1)?.t || 0.1));
  useEffect(() => {
    if (chart) chart.playhead.style.left = toCssPercent(playback.timeS / durationS);
  }, [chart, playback.timeS, durationS]);

  function seekToPointer(event: PointerEvent) {
    if (!chart || event.buttons !== 1) return;
    const { left, width } = chart.plot.over.getBoundingClientRect();
    playback.seek(((event.clientX - left) / width) * durationS);
  }

  return (
    <section class="card plot" aria-label={quantity.title}>
      <div class="row">
        <h2>{quantity.title}</h2>
        {quantity.limit && <span class="limit-label small">{quantity.limit.label}</span>}
        {trajectories.map((frames, index) => {
          const frameInterval = findFrameInterval(frames, playback.timeS);
          const value = frameInterval && quantity.getValue(frameInterval.previous);
          return (
            <span class={`series series-${index}`}>
              {value == null ? "–" : value.toFixed(quantity.fractionDigits) + quantity.unit}
            </span>
          );
        })}
      </div>
      <div class="plot-area" ref={containerRef} onPointerDown={seekToPointer} onPointerMove={seekToPointer} />
      {quantity.emptyMessage &&
        trajectories.every((frames) => frames.every((frame) => quantity.getValue(frame) == null)) && (
          <p class="empty-message muted small">{quantity.emptyMessage}</p>
        )}
    </section>
  );
}
