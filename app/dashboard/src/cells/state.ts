// The state of the server's cells, with one subscription for the whole page.

import { createContext } from "preact";
import { useContext, useEffect, useState } from "preact/hooks";
import { setServerTime } from "../api";
import { subscribeToCells, type Cell, type Snapshot } from "./stream";

export type { Cell };

const MAX_AGE_MS = 2000;
const CLOCK_PERIOD_MS = 250;

export interface CellsState {
  /** The last state received. */
  cells?: Cell[];
  /**
   * Whole seconds since `cells` was requested, or since the subscription started if there is no state yet.
   */
  ageS: number;
  /** Whether `cells` is too old to display as the current state. */
  isStale: boolean;
}

export function useCellsSubscription(): CellsState {
  const [state, setState] = useState<CellsState>({ ageS: 0, isStale: false });
  useEffect(() => {
    const subscribedAtMs = Date.now();
    let snapshot: Snapshot | undefined;
    function updateState() {
      const cells = snapshot?.cells;
      // Use the absolute value, so that setting the clock back cannot make a stale state appear current.
      const ageMs =
        cells?.length === 0 ? 0 : Math.abs(Date.now() - (snapshot?.requestedAtMs ?? subscribedAtMs));
      const ageS = Math.floor(ageMs / 1000);
      const isStale = ageMs >= MAX_AGE_MS;
      setState((previous) =>
        previous.cells === cells && previous.ageS === ageS ? previous : { cells, ageS, isStale },
      );
    }
    const unsubscribe = subscribeToCells((newSnapshot) => {
      snapshot = newSnapshot;
      setServerTime(newSnapshot.cells[0]?.server_time_s);
      updateState();
    });
    const timer = setInterval(updateState, CLOCK_PERIOD_MS);
    return () => {
      unsubscribe();
      clearInterval(timer);
    };
  }, []);
  return state;
}

export const CellsContext = createContext<CellsState>(undefined!);
export const useCells = () => useContext(CellsContext);

export const getCellRequestOptions = ({ name }: Cell) => ({ params: { path: { name } } });

export const CELL_STATE_TAGS: Record<Cell["state"], [label: string, className: string]> = {
  disabled: ["Disabled", ""],
  idle: ["Enabled", "success"],
  waiting: ["Waiting", "warning"],
  running: ["Running", "running"],
  parking: ["Going home", "running"],
};
