// Formatting of numbers, codes and setups for display.

import type { Rate, StoredObject } from "../api";

const FRACTION_TOLERANCE = 1e-9;

export const formatCount = (quantity: number) => quantity.toLocaleString("en");
export const formatCountWithNoun = (quantity: number, noun: string) =>
  `${formatCount(quantity)} ${noun}${quantity === 1 ? "" : "s"}`;
export const formatMillimetres = (lengthsM: number[]) =>
  `${lengthsM.map((lengthM) => (lengthM * 1000).toFixed(0)).join(" × ")} mm`;
export const formatGrams = (massKg: number) => `${+(massKg * 1000).toFixed(1)} g`;
export const formatNewtons = (forceN: number) => `${+forceN.toFixed(1)} N`;
export const formatSide = (side: number | string) => (side === "best" ? "best side" : `side ${side}`);

/** Format a mass range in whole grams, or as one value if both bounds round to it. */
export function formatMassRange(rangeKg: readonly number[]): string {
  const [minG, maxG] = rangeKg.map((massKg) => Math.round(massKg * 1000));
  return `${minG === maxG ? minG : `${minG}–${maxG}`} g`;
}

/** Format the stated mass of an object, or else the range that its trials sample from. */
export const formatObjectMass = ({ mass_kg, mass_range_kg }: StoredObject) =>
  mass_kg == null ? `${formatMassRange(mass_range_kg)} (drawn)` : formatGrams(mass_kg);

/**
 * Format `fraction` as a percentage without the % sign. Digits are added until only exactly 0 and 1 read as 0
 * and 100: 399 of 400 is "99.8".
 */
export function formatPercent(fraction: number, digits = 0): string {
  const text = (fraction * 100).toFixed(digits);
  const roundsToBound =
    (+text === 100 && fraction < 1 - FRACTION_TOLERANCE) || (+text === 0 && fraction > FRACTION_TOLERANCE);
  return roundsToBound ? formatPercent(fraction, digits + 1) : text;
}

export const formatInterval = (low: number, high: number, digits = 0) =>
  `${formatPercent(low, digits)}–${formatPercent(high, digits)}%`;

/** Convert a machine-readable code to text: `grasp:still_touching` becomes "grasp: still touching". */
export const formatCode = (code: string) => code.replaceAll("_", " ").replaceAll(":", ": ");

const DATE_TIME_FORMAT = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "short",
  hourCycle: "h23",
});
export const formatDateTime = (isoTimestamp: string) => DATE_TIME_FORMAT.format(new Date(isoTimestamp));

type SetupSummary = Pick<
  Rate,
  "cell_kind" | "task" | "conditions" | "transitions" | "tracker" | "side" | "overrides"
>;

/** Summarize a setup in one line. A robot has no conditions, and its overrides come from its cell file. */
export const formatSetup = (setup: SetupSummary) =>
  [
    setup.task,
    setup.cell_kind === "simulated" && setup.conditions,
    setup.transitions && `transitions ${setup.transitions}`,
    setup.tracker,
    setup.side != null && formatSide(setup.side),
    ...(setup.cell_kind === "simulated"
      ? Object.entries(setup.overrides).map(([name, value]) => `${name} ${value}`)
      : [
          `${Number(setup.overrides.stiffness_n_per_m) / 1000} N/mm`,
          `wall ${formatMillimetres([Number(setup.overrides.wall_height_m)])}`,
        ]),
  ]
    .filter(Boolean)
    .join(" · ");
