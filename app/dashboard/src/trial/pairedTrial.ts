// Paired trials: two policies that run from the same initial state.

import { api, isActive, unwrapData, type Trial } from "../api";

const MAX_CANDIDATE_COUNT = 2000;
const INITIAL_STATE_FIELDS = [
  "object_id",
  "object_revision",
  "seed",
  "side",
  "cell",
  "task",
  "conditions",
  "overrides",
  "simulator_version",
] as const;

/** Return whether two trials are paired. Robot trials have no seed, so they never are. */
export const hasSameInitialState = (a: Trial, b: Trial) =>
  a.seed != null && INITIAL_STATE_FIELDS.every((key) => JSON.stringify(a[key]) === JSON.stringify(b[key]));

/**
 * Return the stored trial of `policy` with the initial state of `trial`, or else create one in simulation.
 */
export async function findOrCreatePairedTrial(
  trial: Trial,
  policy: string,
  canCreate: boolean,
): Promise<Trial> {
  const { object_id, object_revision, cell, task, conditions, overrides, transitions, seed, bundle } = trial;
  const pairingFields = { object_id, object_revision, seed, cell, task, conditions, transitions, policy };
  const { items } = await unwrapData(
    api.GET("/v1/trials", { params: { query: { ...pairingFields, bundle, limit: MAX_CANDIDATE_COUNT } } }),
  );
  const reusableTrials = items.filter(
    (candidate) =>
      hasSameInitialState(trial, candidate) && (candidate.status === "finished" || isActive(candidate)),
  );
  // Outside the trial's own evaluation, only the server knows whether a plug-in's stored trial has the
  // current policy version.
  const storedTrial =
    reusableTrials.find(
      (candidate) => trial.evaluation_id && candidate.evaluation_id === trial.evaluation_id,
    ) ?? reusableTrials.find((candidate) => !canCreate || candidate.policy_version == null);
  if (storedTrial) return storedTrial;
  if (!canCreate) throw new Error(`${policy} has not run from this start, and a viewer cannot run it.`);
  // Request the recorded index, because the best side may differ between policies.
  const body = { ...pairingFields, side: trial.side, overrides, reuse: true };
  return unwrapData(api.POST("/v1/trials", { body }));
}
