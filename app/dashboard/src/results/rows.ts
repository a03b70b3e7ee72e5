// Maps the rows of a success table to chart series and to links to their trials.

import type { Rate } from "../api";
import { buildRouteHash, type Query } from "../shell/route";
import { formatMassRange, formatSetup } from "../ui/format";

/** The filters that the API applies to trials and to success rates alike. */
export const SHARED_FILTER_NAMES = [
  "evaluation_id",
  "object_id",
  "object_revision",
  "revision_rank",
  "seed",
  "side",
  "setup_id",
  "shape",
  "cell",
  "task",
  "policy",
  "conditions",
  "transitions",
  "tracker",
  "bundle",
  "since",
  "until",
] as const;

export const pickQueryParams = (query: Query, names: readonly string[]): Query =>
  Object.fromEntries(names.filter((name) => query[name]).map((name) => [name, query[name]]));

/** Return the URL hash of the trials counted in `row`, narrowed by `extraFilters`. */
export function buildTrialListHash(row: Rate, extraFilters: Query = {}): string {
  // `setup_id` implies these three filters. They are added so that the list's selectors display them.
  const { policy, task, conditions } = row;
  return buildRouteHash("trials", { policy, task, conditions, ...(row.filter as Query), ...extraFilters });
}

/** Format the mass range of the trials in a row. Return "" if it has no trials. */
export function formatMass({ mass_range_kg, mass_drawn, trials }: Rate): string {
  if (!mass_range_kg) return trials ? "mass unknown" : "";
  return formatMassRange(mass_range_kg) + (mass_drawn ? " (drawn)" : "");
}

/** The rows of one setup. Charts, like tables, never pool different setups. */
export interface Series {
  label: string;
  /** The index of its color. */
  index: number;
  rows: [Rate, ...Rate[]];
}

const SERIES_COLOR_COUNT = 6;

/** Return a function that lists a row's policy version and the versions that vary across `rows`. */
export function createVersionLabeler(rows: Rate[]): (row: Rate) => string[] {
  const hasSeveralValues = (name: "bundle" | "simulator_version") =>
    new Set(rows.map((row) => row[name]).filter(Boolean)).size > 1;
  const showsBundle = hasSeveralValues("bundle");
  const showsSimulator = hasSeveralValues("simulator_version");
  return (row) =>
    [
      showsBundle && `bundle ${row.bundle.slice(0, 7)}`,
      showsSimulator && row.simulator_version && `simulator ${row.simulator_version}`,
      row.policy_version,
    ].filter((text): text is string => !!text);
}

/** Return a series for each of the SERIES_COLOR_COUNT setups with most trials, and the count of the rest. */
export function groupRowsIntoSeries(rows: Rate[]): { series: Series[]; omittedCount: number } {
  const groups = new Map<string, Rate[]>();
  for (const row of rows) {
    const setupId = row.filter.setup_id as string;
    if (row.trials) groups.get(setupId)?.push(row) ?? groups.set(setupId, [row]);
  }
  const countTrials = (group: Rate[]) => group.reduce((sum, row) => sum + row.trials, 0);
  const largestGroups = [...groups.values()]
    .sort((a, b) => countTrials(b) - countTrials(a))
    .slice(0, SERIES_COLOR_COUNT);
  const shownGroups = [...groups.values()].filter((group) =>
    largestGroups.includes(group),
  ) as Series["rows"][];
  const getVersionLabels = createVersionLabeler(rows);
  const labelParts = shownGroups.map(([row]) => [...formatSetup(row).split(" · "), ...getVersionLabels(row)]);
  const series = shownGroups.map((rows, index) => {
    const distinguishingParts = labelParts[index]!.filter(
      (part) => !labelParts.every((otherParts) => otherParts.includes(part)),
    );
    return { label: [rows[0].policy, ...distinguishingParts].join(" · "), index, rows };
  });
  return { series, omittedCount: groups.size - shownGroups.length };
}
