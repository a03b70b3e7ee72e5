// Play, step, speed and seek controls, over a timeline of each trial's active skill.

import { useLayoutEffect, useMemo } from "preact/hooks";
import type { Frame } from "../api";
import { formatCode } from "../ui/format";
import { toCssPercent } from "../ui/indicators";
import type { Playback } from "./playback";
import { findFrameInterval } from "./stream";

const SHIFT_FRAME_STRIDE = 10;
const PLAYBACK_SPEEDS = [0.1, 0.25, 0.5, 1, 2, 4];
const ICON_PATHS = {
  Play: "M5 3v10l8.5-5z",
  Pause: "M4 3h3v10H4zM9 3h3v10H9z",
  "Step back": "M3.5 3.5h2v9h-2zM13 3.5v9L6 8z",
  "Step forward": "M10.5 3.5h2v9h-2zM3 3.5v9L10 8z",
};

const IconButton = ({ label, onClick }: { label: keyof typeof ICON_PATHS; onClick(): void }) => (
  <button
    class={label.startsWith("Step") ? "icon borderless" : "icon primary"}
    aria-label={label}
    title={label}
    onClick={onClick}
  >
    <svg viewBox="0 0 16 16" aria-hidden>
      <path d={ICON_PATHS[label]} />
    </svg>
  </button>
);

/**
 * Group consecutive frames by skill. A frame names the skill that produced it, so a span starts at the time
 * of the preceding frame.
 */
function computeSkillSpans(frames: Frame[]) {
  const spans: { skill: string; startS: number; endS: number }[] = [];
  for (const { skill, t } of frames) {
    const lastSpan = spans.at(-1);
    if (lastSpan?.skill === skill) lastSpan.endS = t;
    else spans.push({ skill, startS: lastSpan?.endS ?? 0, endS: t });
  }
  return spans;
}

function SkillTimeline({ frames, durationS }: { frames: Frame[]; durationS: number }) {
  return useMemo(
    () => (
      <ol class="skill-timeline" aria-label="Skills">
        {computeSkillSpans(frames).map(({ skill, startS, endS }) => (
          <li
            data-skill={skill}
            title={`${formatCode(skill)}: ${startS.toFixed(1)} to ${endS.toFixed(1)} s`}
            style={{ width: toCssPercent((endS - startS) / durationS) }}
          >
            <span>{formatCode(skill)}</span>
          </li>
        ))}
      </ol>
    ),
    [frames, durationS],
  );
}

interface PlaybackControlsProps {
  playback: Playback;
  trajectories: Frame[][];
  /** The trajectory with the longest duration. */
  longestTrajectory: Frame[];
}

export function PlaybackControls({ playback, trajectories, longestTrajectory }: PlaybackControlsProps) {
  const durationS = longestTrajectory.at(-1)?.t || 1;
  const frameIndex = findFrameInterval(longestTrajectory, playback.timeS)?.frameIndex ?? 0;
  const stepFrames = (frameOffset: number) =>
    playback.seek(longestTrajectory[Math.max(0, frameIndex + frameOffset)]?.t ?? durationS);

  useLayoutEffect(() => {
    function handleKeyDown(event: KeyboardEvent) {
      const keyConsumerSelector = event.key === " " ? "button, select, summary" : "input, select";
      if (
        event.ctrlKey ||
        event.metaKey ||
        event.altKey ||
        (event.target as Element).closest(keyConsumerSelector)
      )
        return;
      const stride = event.shiftKey ? SHIFT_FRAME_STRIDE : 1;
      const keyAction = {
        " ": playback.togglePlayback,
        ArrowLeft: () => stepFrames(-stride),
        ArrowRight: () => stepFrames(stride),
      }[event.key];
      if (!keyAction) return;
      event.preventDefault();
      keyAction();
    }
    addEventListener("keydown", handleKeyDown);
    return () => removeEventListener("keydown", handleKeyDown);
  });

  return (
    <div class="playback-controls">
      <div class="row compact">
        <IconButton label="Step back" onClick={() => stepFrames(-1)} />
        <IconButton label={playback.isPlaying ? "Pause" : "Play"} onClick={playback.togglePlayback} />
        <IconButton label="Step forward" onClick={() => stepFrames(1)} />
      </div>
      <div class="timeline">
        {trajectories.map((frames) => (
          <SkillTimeline frames={frames} durationS={durationS} />
        ))}
        <i class="playhead" style={{ left: toCssPercent(playback.timeS / durationS) }} />
        <input
          type="range"
          aria-label="Step"
          aria-valuetext={`Step ${frameIndex}, ${playback.timeS.toFixed(1)} seconds`}
          max={Math.max(0, longestTrajectory.length - 1)}
          value={frameIndex}
          onInput={(event) => stepFrames(event.currentTarget.valueAsNumber - frameIndex)}
        />
      </div>
      <span class="playback-time">{playback.timeS.toFixed(1)} s</span>
      {playback.isBehindLive && <button onClick={playback.resumeLive}>Go live</button>}
      <select
        aria-label="Speed"
        value={playback.speed}
        onChange={(event) => playback.setSpeed(+event.currentTarget.value)}
      >
        {PLAYBACK_SPEEDS.map((speed) => (
          <option value={speed}>{speed}×</option>
        ))}
      </select>
    </div>
  );
}
