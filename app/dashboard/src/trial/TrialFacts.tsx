import { buildApiUrl, type Trial } from "../api";
import { buildRouteHash } from "../shell/route";
import { formatDateTime, formatGrams, formatMillimetres, formatNewtons } from "../ui/format";
import { Card, Facts } from "../ui/layout";
import type { Scene } from "./stream";

const formatIfPresent = <T,>(value: T | null | undefined, formatValue: (value: T) => string) =>
  value != null && formatValue(value);
const formatVerdict = (success: boolean) => (success ? "success" : "failure");

export function TrialFacts({ trial, scene }: { trial: Trial; scene?: Scene }) {
  const downloadLinks = ["csv", "mcap"].map((format) => (
    <a
      class="button small"
      href={buildApiUrl(`/v1/trials/${trial.id}/trajectory`, { format })}
      download={`${trial.id}.${format}`}
    >
      {format.toUpperCase()}
    </a>
  ));
  return (
    <Card title={`The ${trial.policy} policy's trial`} note={trial.id} actions={downloadLinks}>
      {trial.error && <p class="notice failure">{trial.error}</p>}
      <Facts
        entries={{
          "Tracker's verdict":
            trial.cell_kind !== "simulated" && formatIfPresent(trial.success, formatVerdict),
          "Operator's verdict": formatIfPresent(trial.operator_success, formatVerdict),
          Side: formatIfPresent(
            trial.side,
            (side) => `${side}${trial.requested_side === "best" ? " (best)" : ""}`,
          ),
          Steps: trial.steps,
          "Step limit": trial.step_limit,
          "Final tilt": formatIfPresent(trial.final_tilt_deg, (tilt) => `${tilt.toFixed(1)}°`),
          "Peak force": formatIfPresent(trial.peak_force_n, (force) => `${force.toFixed(1)} N`),
          "Force limit": formatIfPresent(trial.force_limit_n, formatNewtons),
          Size: formatIfPresent(scene?.object.size_m, formatMillimetres),
          Mass: formatIfPresent(scene?.object.mass_kg, formatGrams),
          "Wall height": formatIfPresent(scene?.wall.height_m, (height) => formatMillimetres([height])),
          "Table friction": scene?.table?.friction?.toFixed(2),
          "Wall friction": scene?.wall.friction?.toFixed(2),
          "Finger friction": scene?.gripper.friction?.toFixed(2),
          Stiffness: formatIfPresent(
            scene?.gripper.stiffness_n_per_m,
            (stiffnessNPerM) => `${(stiffnessNPerM / 1000).toFixed(1)} N/mm`,
          ),
          Seed: trial.seed,
          Bundle: trial.bundle.slice(0, 12),
          Created: formatDateTime(trial.created_at),
          Evaluation: trial.evaluation_id && (
            <a href={buildRouteHash("results", { evaluation_id: trial.evaluation_id })}>Its results</a>
          ),
        }}
      />
    </Card>
  );
}
