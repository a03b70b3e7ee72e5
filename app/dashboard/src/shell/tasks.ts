// Lookup of the tasks that the server registers.

import type { Schemas } from "../api";
import { useServer } from "./server";

export type TaskTraits = Pick<Schemas["TaskSummary"], "is_chained" | "round_count">;

/** Stored trials may name a task that the server no longer registers. */
const UNKNOWN_TASK_TRAITS: TaskTraits = { is_chained: false, round_count: 1 };

/** Return a function that looks up a task by name. */
export function useTaskLookup(): (name: string) => TaskTraits {
  const { tasks = [] } = useServer().skills;
  return (name) => tasks.find((task) => task.name === name) ?? UNKNOWN_TASK_TRAITS;
}
