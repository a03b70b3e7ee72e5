// The header's stop button, shown unless every cell is known to be disabled.

import { useState } from "preact/hooks";
import { api, unwrapData } from "../api";
import { useServer } from "../shell/server";
import { getCellRequestOptions, useCells, type Cell } from "./state";

const STOP_TIMEOUT_MS = 3000;

/** Stop every cell on every click: the last known state may be stale, and an earlier request may hang. */
async function stopCells(knownCells: Cell[] | undefined) {
  const cells = knownCells ?? (await unwrapData(api.GET("/v1/cells"))).items;
  await Promise.all(cells.map((cell) => api.POST("/v1/cells/{name}/stop", getCellRequestOptions(cell))));
}

function StopControls() {
  const { cells, ageS, isStale } = useCells();
  const { isOperator } = useServer();
  const [hasFailed, setHasFailed] = useState(false);
  function handleClick() {
    // The request is never aborted: a hung server would drop it, and leave the cell enabled when it resumes.
    const timer = setTimeout(() => setHasFailed(true), STOP_TIMEOUT_MS);
    void stopCells(cells)
      .then(
        () => setHasFailed(false),
        () => setHasFailed(true),
      )
      .finally(() => clearTimeout(timer));
  }
  return (
    <>
      {hasFailed ? (
        <span class="tag failure" role="alert">
          No answer. Use the emergency stop.
        </span>
      ) : isStale ? (
        <span class="tag failure">
          <span role="alert">Cell state unknown</span> for {ageS} s
        </span>
      ) : (
        !isOperator && <span class="tag warning">A cell is enabled</span>
      )}
      {isOperator && (
        <button class="stop" onClick={handleClick}>
          {cells && cells.length > 1 ? "Stop all cells" : "Stop"}
        </button>
      )}
    </>
  );
}

export function StopButton() {
  const { cells, isStale } = useCells();
  return isStale || cells?.some((cell) => cell.enabled) ? <StopControls /> : null;
}
