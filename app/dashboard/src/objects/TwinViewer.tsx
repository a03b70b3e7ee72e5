import { useEffect } from "preact/hooks";
import type { Side, StoredObject } from "../api";
import { useCanvas } from "../three/useCanvas";

/** The simulated model of an object in 3D, with `side` toward a wall. */
export function TwinViewer({ storedObject, side }: { storedObject: StoredObject; side?: Side }) {
  const { viewport, element } = useCanvas(
    "The twin in 3D",
    storedObject.id,
    ({ TwinViewport }, container) => new TwinViewport(container, storedObject),
  );
  useEffect(() => viewport?.showSide(side), [viewport, side]);
  return (
    <figure class="card viewer twin">
      {element}
      <figcaption>
        <h2>Twin</h2>
        <p class="muted small">Drag to turn it. The grid is 50 mm.</p>
      </figcaption>
      {side && (
        <p class="readings">
          <b>Side {side.side}</b> Turn {side.description} toward the wall.
        </p>
      )}
    </figure>
  );
}
