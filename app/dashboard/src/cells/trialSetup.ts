// The policy, task and tracker selected for each cell. They persist across trials and view changes.

import { useState } from "preact/hooks";
import { useServer } from "../shell/server";
import type { Cell } from "./state";

export interface TrialSetup {
  policy: string;
  task: string;
  tracker: string;
}

const setupsByCell = new Map<string, TrialSetup>();

export function useTrialSetup(cell: Cell) {
  const { policies, default_policy } = useServer().skills;
  const [setup, setSetup] = useState(() => {
    const savedSetup = setupsByCell.get(cell.name);
    // A restarted server may no longer offer the policy.
    if (savedSetup && policies.includes(savedSetup.policy)) return savedSetup;
    return { policy: default_policy, task: cell.tasks[0]!, tracker: cell.trackers[0]! };
  });
  function updateSetup(change: Partial<TrialSetup>) {
    const updatedSetup = { ...setup, ...change };
    setupsByCell.set(cell.name, updatedSetup);
    setSetup(updatedSetup);
  }
  return [setup, updateSetup] as const;
}
