// An object's height map, and the encoder's class probabilities and feature vector for it.

import { buildApiUrl, type StoredObject } from "../api";
import { formatMillimetres, formatPercent } from "../ui/format";
import { Card, Facts } from "../ui/layout";
import { toCssPercent } from "../ui/indicators";

export function FeaturePanel({ storedObject: { id, source, features } }: { storedObject: StoredObject }) {
  if (!features)
    return <p class="notice warning">This version of Upend cannot measure the object's image.</p>;
  const shapeProbabilities = Object.entries(features.shape_probabilities).sort(([, a], [, b]) => b - a);
  const maxMagnitude = Math.max(...features.feature.map(Math.abs), 1e-6);
  const note =
    source === "depth" || source === "capture"
      ? "Left, in colour: what was picked from your image. Right: the height map that the encoder sees."
      : "From one rendered, noisy depth image of the twin.";
  return (
    <div class="columns wide-first">
      <Card title="Height map" note={note}>
        <img
          class="preview"
          src={buildApiUrl(`/v1/objects/${id}/preview.png`)}
          alt="The height map of the picked object"
        />
      </Card>
      <Card title="What the encoder made of it">
        <Facts entries={{ Class: features.shape, "Measured size": formatMillimetres(features.size_m) }} />
        <ul class="bar-list" aria-label="Class probabilities">
          {shapeProbabilities.map(([shape, probability]) => (
            <li>
              <span>{shape}</span>
              <span class="bar">
                <i style={{ width: toCssPercent(probability) }} />
              </span>
              <span>
                {probability < 0.001 ? "<0.1" : probability > 0.999 ? ">99.9" : formatPercent(probability, 1)}
                %
              </span>
            </li>
          ))}
        </ul>
        <h3 class="muted small">Feature</h3>
        <ol class="feature-vector" aria-label="Feature">
          {features.feature.map((value, index) => (
            <li title={`${value.toFixed(3)} ± ${features.feature_std[index]?.toFixed(3)}`}>
              <span>
                <i
                  style={{
                    height: toCssPercent(Math.abs(value) / maxMagnitude / 2),
                    [value < 0 ? "top" : "bottom"]: "50%",
                  }}
                />
              </span>
              {value.toFixed(2)}
            </li>
          ))}
        </ol>
      </Card>
    </div>
  );
}
