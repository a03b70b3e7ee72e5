// One trial, live or replayed. `?vs=` adds a second trial, and `?t=` opens it paused at that time in seconds.

import { useEffect, useState } from "preact/hooks";
import { api, isActive, type Trial } from "../api";
import { useAction } from "../api/hooks";
import { OverruleButton } from "../cells/OverruleButton";
import { buildRouteHash, navigateTo, type Query } from "../shell/route";
import { useServer } from "../shell/server";
import { useTaskLookup } from "../shell/tasks";
import { describeFailureCause } from "../ui/failureCauses";
import { formatSetup } from "../ui/format";
import { Heading } from "../ui/layout";
import { ErrorNotice, Loading } from "../ui/states";
import { usePlayback } from "./playback";
import { createForceQuantity, Plot, PROXIMITY_QUANTITY, TILT_QUANTITY } from "./Plot";
import { findOrCreatePairedTrial, hasSameInitialState } from "./pairedTrial";
import { TrialViewer } from "./TrialViewer";
import { useRecording } from "./stream";
import { PlaybackControls } from "./PlaybackControls";
import { TrialFacts } from "./TrialFacts";

const URL_UPDATE_DELAY_MS = 300;

function FailureCauseNotice({ policy, cause }: { policy: string; cause: string }) {
  const { explanation, remedy } = describeFailureCause(cause);
  return (
    <p class="notice failure" role="note">
      <b>Why {policy} failed:</b> {explanation} {remedy}
    </p>
  );
}

export function TrialPage({ id, query }: { id: string; query: Query }) {
  const { skills, isOperator } = useServer();
  const vs = query.vs?.match(/^[\w-]+$/)?.[0];
  const [overruledTrial, setOverruledTrial] = useState<Trial>();
  const getTask = useTaskLookup();
  const streamed = useRecording(id);
  const primary = { ...streamed, trial: overruledTrial ?? streamed.trial };
  const paired = useRecording(vs);
  const recordings = [primary, paired].flatMap((recording) =>
    recording?.trial ? [{ ...recording, trial: recording.trial }] : [],
  );
  const trajectories = recordings.map(({ frames }) => frames);
  const longestTrajectory = trajectories.reduce(
    (a, b) => ((b.at(-1)?.t ?? 0) > (a.at(-1)?.t ?? -1) ? b : a),
    primary.frames,
  );
  const playback = usePlayback({
    durationS: longestTrajectory.at(-1)?.t ?? 0,
    isReceivingFrames: [primary, paired].some(
      (recording) => recording && !recording.isComplete && !recording.error,
    ),
    isLive: recordings.some(
      ({ trial }) => isActive(trial) && (trial.realtime || trial.cell_kind !== "simulated"),
    ),
    startTimeS: Number(query.t) >= 0 ? Number(query.t) : undefined,
  });
  const action = useAction();

  // While paused, write the time to the URL so that the link opens the same frame.
  const pausedTimeS = playback.isPausedByUser ? playback.timeS.toFixed(2) : undefined;
  useEffect(() => {
    const currentHash = location.hash;
    const writeTimeToUrl = () =>
      location.hash === currentHash &&
      history.replaceState(null, "", buildRouteHash(`trials/${id}`, { vs, t: pausedTimeS }));
    const timer = setTimeout(writeTimeToUrl, URL_UPDATE_DELAY_MS);
    return () => clearTimeout(timer);
  }, [pausedTimeS, vs]);

  const { trial } = primary;
  if (!trial) return primary.error ? <ErrorNotice error={primary.error} /> : <Loading />;
  const otherPolicies = skills.policies.filter((policy) => policy !== trial.policy);
  const compareWithPolicy = (policy: string) =>
    action.runAction(async () => {
      navigateTo(`trials/${id}`, {
        vs: policy && (await findOrCreatePairedTrial(trial, policy, isOperator)).id,
      });
      playback.restart();
    });
  const cancelTrial = () =>
    action.runAction(() => api.POST("/v1/trials/{trial_id}/cancel", { params: { path: { trial_id: id } } }));

  return (
    <>
      <Heading title={trial.object_name} note={formatSetup(trial)}>
        {isOperator && isActive(trial) && <button onClick={cancelTrial}>Cancel trial</button>}
        <OverruleButton trial={trial} onSuccess={setOverruledTrial} />
        {trial.cell_kind === "simulated" && (
          <div class="row compact" role="group" aria-label="Same start with">
            <span class="muted">Same start with</span>
            {otherPolicies.map((policy) => {
              const isSelected = policy === paired?.trial?.policy;
              return (
                <button aria-pressed={isSelected} onClick={() => compareWithPolicy(isSelected ? "" : policy)}>
                  {policy}
                </button>
              );
            })}
          </div>
        )}
        <a class="button borderless" href={buildRouteHash(`objects/${trial.object_id}`)}>
          Object
        </a>
      </Heading>
      <ErrorNotice error={action.error ?? paired?.error} />
      {paired?.trial && !hasSameInitialState(trial, paired.trial) && (
        <p class="notice warning">
          These trials do not share a start: the object, its mass, the seed, the setup or the simulator
          version differs.
        </p>
      )}
      {recordings.map(
        ({ trial: { policy, failure_cause } }) =>
          failure_cause && <FailureCauseNotice policy={policy} cause={failure_cause} />,
      )}
      <div class={recordings.length > 1 ? "player paired" : "player"}>
        <div class="card viewer-panel">
          <div class="viewer-grid">
            {recordings.map((recording, seriesIndex) => (
              <TrialViewer
                key={recording.trial.id}
                trial={recording.trial}
                recording={recording}
                timeS={playback.timeS}
                seriesIndex={seriesIndex}
              />
            ))}
          </div>
          <PlaybackControls
            playback={playback}
            trajectories={trajectories}
            longestTrajectory={longestTrajectory}
          />
        </div>
        <div class="plots">
          {[
            TILT_QUANTITY,
            createForceQuantity(trial.force_limit_n),
            ...(getTask(trial.task).is_chained ? [PROXIMITY_QUANTITY] : []),
          ].map((quantity) => (
            <Plot quantity={quantity} trajectories={trajectories} playback={playback} />
          ))}
        </div>
      </div>
      <div class="columns">
        {recordings.map((recording) => (
          <TrialFacts trial={recording.trial} scene={recording.scene} />
        ))}
      </div>
    </>
  );
}
