// Mounts a 3D view. three.js is most of the bundle's size, so it is imported on demand.

import { useEffect, useRef, useState } from "preact/hooks";
import { useIsDarkMode } from "../ui/theme";
import type { Viewport } from "./viewport";

/** Return the element to render, and its viewport once created. A changed `rebuildKey` recreates it. */
export function useCanvas<ViewportType extends Viewport>(
  label: string,
  rebuildKey: unknown,
  createViewport: (scenes: typeof import("./scenes"), container: HTMLElement) => ViewportType | undefined,
) {
  const containerRef = useRef<HTMLDivElement>(null);
  const [viewport, setViewport] = useState<ViewportType>();
  const [error, setError] = useState<Error>();
  const isDarkMode = useIsDarkMode();
  useEffect(() => {
    let isCancelled = false;
    let createdViewport: ViewportType | undefined;
    import("./scenes")
      .then(
        (scenes) =>
          isCancelled || setViewport((createdViewport = createViewport(scenes, containerRef.current!))),
      )
      .catch(setError);
    return () => {
      isCancelled = true;
      createdViewport?.dispose();
    };
  }, [rebuildKey, isDarkMode]);
  const element = error ? (
    <p class="canvas empty">The 3D view, which needs WebGL 2, did not start. {error.message}</p>
  ) : (
    <div
      class="canvas"
      ref={containerRef}
      tabIndex={0}
      role="img"
      aria-label={`${label}. W, A, S and D turn the view.`}
    />
  );
  return { viewport, element };
}
