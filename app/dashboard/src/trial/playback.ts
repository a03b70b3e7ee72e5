// The playback clock that the 3D views, the skill timeline and the plots share.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { prefersReducedMotion } from "../ui/theme";

/** A live view lags the newest frame by at most this, so that it shows the current state. */
const MAX_LIVE_LAG_S = 0.3;

interface PlaybackOptions {
  /** The duration of the frames received so far. */
  durationS: number;
  /** Whether more frames may arrive. */
  isReceivingFrames: boolean;
  /** Whether the frames are produced in real time. */
  isLive: boolean;
  /** If given, playback starts paused at this time. */
  startTimeS?: number;
}

export function usePlayback({ durationS, isReceivingFrames, isLive, startTimeS }: PlaybackOptions) {
  const [timeS, setTimeS] = useState(startTimeS ?? 0);
  const [requestedPlaying, setRequestedPlaying] = useState(startTimeS === undefined ? undefined : false);
  const [speed, setSpeed] = useState(1);
  const [isFollowingLive, setIsFollowingLive] = useState(true);
  const wasLive = useRef(false);
  wasLive.current ||= isLive;
  const isAtEnd = timeS >= durationS;
  const isPlaying =
    (requestedPlaying ?? (wasLive.current || !prefersReducedMotion())) && (isReceivingFrames || !isAtEnd);

  useLayoutEffect(() => {
    if (startTimeS === undefined) return;
    setTimeS(startTimeS);
    setRequestedPlaying(false);
  }, [startTimeS]);

  // A layout effect is cleaned up synchronously. With `useEffect`, one more tick could follow a seek.
  useLayoutEffect(() => {
    if (!isPlaying || isAtEnd) return;
    const minTimeS = wasLive.current && isFollowingLive ? durationS - MAX_LIVE_LAG_S : 0;
    let lastTickMs = performance.now();
    let animationFrameId = requestAnimationFrame(function advanceClock() {
      const elapsedS = (performance.now() - lastTickMs) / 1000;
      lastTickMs += elapsedS * 1000;
      setTimeS((timeS) => Math.min(durationS, Math.max(minTimeS, timeS + elapsedS * speed)));
      animationFrameId = requestAnimationFrame(advanceClock);
    });
    return () => cancelAnimationFrame(animationFrameId);
  }, [isPlaying, isAtEnd, durationS, speed, isFollowingLive]);

  function applyUserInput(shouldPlay: boolean, targetTimeS: number) {
    setIsFollowingLive(false);
    setRequestedPlaying(shouldPlay);
    setTimeS(Math.max(0, Math.min(durationS, targetTimeS)));
  }

  return {
    timeS: Math.min(timeS, durationS),
    isPlaying,
    speed,
    setSpeed,
    /** False if playback stopped only because it reached the end. */
    isPausedByUser: requestedPlaying === false,
    isBehindLive: isLive && !isFollowingLive,
    seek: (targetTimeS: number) => applyUserInput(false, targetTimeS),
    togglePlayback: () => applyUserInput(!isPlaying, !isPlaying && isAtEnd && !isReceivingFrames ? 0 : timeS),
    restart: () => applyUserInput(true, 0),
    resumeLive() {
      setIsFollowingLive(true);
      setRequestedPlaying(true);
    },
  };
}

export type Playback = ReturnType<typeof usePlayback>;
