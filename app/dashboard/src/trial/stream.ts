// A trial's frame stream. After a disconnection it resumes from the next frame.

import { useEffect, useState } from "preact/hooks";
import { api, ApiError, buildApiUrl, isActive, unwrapData, type Frame, type Trial } from "../api";

const PUBLISH_DELAY_MS = 20;
const TIME_TOLERANCE_S = 1e-4;

type Vector = [number, number, number];

/** A convex part in the object frame: a hull, a box, or a cylinder about its own z axis. */
export type Part =
  { kind: "hull"; vertices_m: number[][] } | { kind: "box" | "cylinder"; size_m: Vector; pose: number[] };

/**
 * The stream's first message, typed here because OpenAPI does not describe websockets. A robot cell has no
 * friction values, and may have no mass or stiffness.
 */
export interface Scene {
  object: { size_m: Vector; parts?: Part[]; mass_kg?: number | null };
  wall: { height_m: number; friction?: number | null };
  table?: { friction?: number | null };
  gripper: {
    finger_size_m: Vector;
    body_size_m: Vector;
    friction?: number | null;
    stiffness_n_per_m?: number | null;
  };
}

type TrialMessage = ({ type: "scene" } & Scene) | ({ type: "frame" } & Frame) | { type: "end"; trial: Trial };

export interface Recording {
  trial?: Trial;
  scene?: Scene;
  frames: Frame[];
  /** Whether the last frame has arrived. */
  isComplete?: boolean;
  isReconnecting?: boolean;
  error?: Error;
}

const RECONNECT_DELAY_MS = 1000;

function subscribeToTrial(trialId: string, publish: (recording: Recording) => void): () => void {
  const recording: Recording = { frames: [] };
  const abortController = new AbortController();
  let socket: WebSocket | undefined;
  let reconnectTimer: number | undefined;
  let publishTimer = 0;
  let isSceneStale = false;

  function updateRecording(change: Partial<Recording> = {}) {
    Object.assign(recording, change);
    // Batch the updates: a finished trial's frames arrive in a burst, and need not be rendered one by one.
    publishTimer ||= setTimeout(() => {
      publishTimer = 0;
      if (!abortController.signal.aborted) publish({ ...recording, frames: [...recording.frames] });
    }, PUBLISH_DELAY_MS);
  }

  function scheduleReconnect() {
    if (recording.isComplete || abortController.signal.aborted) return;
    updateRecording({ isReconnecting: true });
    reconnectTimer = setTimeout(openSocket, RECONNECT_DELAY_MS);
  }

  function fetchTrial() {
    const request = { params: { path: { trial_id: trialId } }, signal: abortController.signal };
    return unwrapData(api.GET("/v1/trials/{trial_id}", request));
  }

  /** Fetch what a trial records when it starts: its limits, and a side that was not yet determined. */
  async function refreshStartedTrial(previous: Trial) {
    if (previous.side == null && previous.cell_kind !== "simulated") {
      // A robot's scene is sent before its side is known, and only a new socket sends it again.
      isSceneStale = true;
      socket!.onmessage = socket!.onclose = null;
      socket!.close();
      return openSocket();
    }
    // If this request fails, the end message supplies the limits.
    const trial = await fetchTrial().catch(() => undefined);
    if (trial && !recording.isComplete) updateRecording({ trial });
  }

  async function openSocket() {
    try {
      // Fetch the trial first, because browsers do not report why a websocket was rejected.
      updateRecording({ trial: await fetchTrial() });
    } catch (error) {
      const isPermanent = error instanceof ApiError && error.problem.code === "trial_not_found";
      return isPermanent ? updateRecording({ error, isReconnecting: false }) : scheduleReconnect();
    }
    if (abortController.signal.aborted) return;
    const streamUrl = buildApiUrl(`/v1/trials/${trialId}/stream`, { from_step: recording.frames.length });
    socket = new WebSocket(streamUrl.replace(/^http/, "ws"));
    socket.onclose = scheduleReconnect;
    socket.onmessage = (event) => {
      const message: TrialMessage = JSON.parse(event.data);
      if (message.type === "scene") {
        updateRecording({ scene: (!isSceneStale && recording.scene) || message, isReconnecting: false });
        isSceneStale = false;
      }
      if (message.type === "end") updateRecording({ trial: message.trial, isComplete: true });
      if (message.type === "frame") {
        const trial = recording.trial!;
        recording.frames.push(message);
        updateRecording(trial.status === "queued" ? { trial: { ...trial, status: "running" } } : {});
        if (recording.frames.length === 1 && isActive(trial)) void refreshStartedTrial(trial);
      }
    };
  }

  void openSocket();
  return () => {
    abortController.abort();
    clearTimeout(reconnectTimer);
    socket?.close();
  };
}

export function useRecording(trialId: string): Recording;
export function useRecording(trialId: string | undefined): Recording | undefined;
export function useRecording(trialId: string | undefined) {
  const [state, setState] = useState<{ trialId: string; recording: Recording }>();
  useEffect(
    () => (trialId ? subscribeToTrial(trialId, (recording) => setState({ trialId, recording })) : undefined),
    [trialId],
  );
  return trialId ? (state?.trialId === trialId ? state.recording : { frames: [] }) : undefined;
}

/** Return the frames before and after `timeS`, and the interpolation fraction between them. */
export function findFrameInterval(frames: Frame[], timeS: number) {
  const frameIndex = Math.max(
    0,
    frames.findLastIndex((frame) => frame.t <= timeS + TIME_TOLERANCE_S),
  );
  const previous = frames[frameIndex];
  if (!previous) return undefined;
  const next = frames[frameIndex + 1] ?? previous;
  return {
    frameIndex,
    previous,
    next,
    fraction: next.t > previous.t ? Math.max(0, (timeS - previous.t) / (next.t - previous.t)) : 0,
  };
}
