// The filters of the Trials and Results views. Their state is the URL query.

import type { ComponentChildren } from "preact";
import { api, unwrapData } from "../api";
import { useRequest } from "../api/hooks";
import { DIMENSION_LABELS } from "../objects/AddObjectBySize";
import { buildRouteHash, navigateTo, type Query } from "../shell/route";
import { useServer } from "../shell/server";
import { formatCode, formatSide } from "../ui/format";
import { Select } from "../ui/forms";

/** Filters that only links set. Each is shown as a chip that removes it. */
const CHIP_FORMATTERS: Record<string, (value: string) => string> = {
  evaluation_id: (id) => `Evaluation …${id.slice(-6)}`,
  failure_reason: (reason) => `Reason: ${formatCode(reason)}`,
  failure_cause: (cause) => `Cause: ${formatCode(cause)}`,
  side: (side) => `On ${formatSide(side)}`,
  status: (status) => `Status: ${status}`,
  since: (timestamp) => `Since ${timestamp}`,
  until: (timestamp) => `Until ${timestamp}`,
  cell: (cell) => `Cell: ${cell}`,
  transitions: (kind) => `Transitions: ${kind}`,
  tracker: (kind) => `Tracker: ${kind}`,
  bundle: (hash) => `Bundle ${hash.slice(0, 7)}`,
  seed: (seed) => `Seed ${seed}`,
  object_revision: (revision) => `Revision ${revision}`,
  revision_rank: (rank) => (rank === "0" ? "Latest revisions" : `Revisions ${rank} before the latest`),
  counted: (isCounted) => (isCounted === "true" ? "Counted in the rate" : "Not counted in the rate"),
};
/** Removes the filters that together select the trials of one table row. */
const CLEARED_ROW_FILTERS = { setup_id: null, revision_rank: null, counted: null };

export function FilterBar({
  path,
  query,
  children,
}: {
  path: string;
  query: Query;
  children?: ComponentChildren;
}) {
  const { policies, conditions, tasks = [] } = useServer().skills;
  const { object_id } = query;
  const objectState = useRequest(object_id, async (signal) =>
    object_id
      ? unwrapData(api.GET("/v1/objects/{object_id}", { params: { path: { object_id } }, signal }))
      : null,
  );
  const renderSelect = (label: string, name: string, values: string[]) => (
    <Select
      label={label}
      // Include the current value: a plug-in that is no longer served still has results.
      options={[["", "any"], ...new Set(query[name] ? [...values, query[name]] : values)]}
      value={query[name]}
      onChange={(value) =>
        navigateTo(path, {
          ...query,
          cursor: null,
          ...(query.setup_id && CLEARED_ROW_FILTERS),
          [name]: value,
        })
      }
    />
  );
  const renderChip = (text: string, clearedFilters: object) => (
    <a
      class="chip"
      href={buildRouteHash(path, { ...query, cursor: null, ...clearedFilters })}
      title="Remove this filter"
    >
      <bdi>{text}</bdi>
    </a>
  );
  return (
    <div class="filters" role="search">
      {children}
      {renderSelect("Policy", "policy", policies)}
      {renderSelect(
        "Task",
        "task",
        tasks.map(({ name }) => name),
      )}
      {renderSelect("Conditions", "conditions", conditions)}
      {renderSelect("Class", "shape", Object.keys(DIMENSION_LABELS))}
      {object_id &&
        renderChip(`Object: ${objectState.value?.name ?? object_id}`, {
          object_id: null,
          object_revision: null,
        })}
      {query.setup_id && renderChip("One row's trials", CLEARED_ROW_FILTERS)}
      {Object.entries(CHIP_FORMATTERS).map(
        ([name, formatChip]) =>
          query[name] &&
          !(query.setup_id && name in CLEARED_ROW_FILTERS) &&
          renderChip(formatChip(query[name]), { [name]: null }),
      )}
    </div>
  );
}
