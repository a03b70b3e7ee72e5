import { useEffect, useRef } from "preact/hooks";
import type { StoredObject } from "../api";

export function Thumbnail({ storedObject }: { storedObject: StoredObject }) {
  const canvasRef = useRef<HTMLCanvasElement>(null);
  useEffect(() => {
    // Render each thumbnail in a separate task, so that a full page of them does not delay input events.
    const timerPromise = import("../three/thumbnail").then(({ renderThumbnail }) =>
      setTimeout(() => canvasRef.current && renderThumbnail(storedObject, canvasRef.current)),
    );
    return () => void timerPromise.then(clearTimeout);
  }, [storedObject.id]);
  return <canvas class="thumbnail" ref={canvasRef} width={480} height={288} aria-hidden />;
}
