import { useEffect, useState } from "preact/hooks";
import { api, unwrapData } from "../api";
import { useRequest } from "../api/hooks";
import { getCellRequestOptions, useCells, type Cell } from "./state";

const FRAME_DELAY_MS = 200;
const RETRY_DELAY_MS = 1500;
const URL_REVOKE_DELAY_MS = 5000;

/** Polls the camera with one request at a time, so that a stop request always has a free connection. */
export function CameraPreview({ cell }: { cell: Cell }) {
  const { isStale } = useCells();
  const isUnavailable = isStale || cell.device_faults.some(({ reason }) => reason.includes("camera"));
  const { value: image } = useRequest(
    [cell.name, isUnavailable],
    async (signal) => {
      if (isUnavailable || document.hidden) return null;
      const response = api.GET("/v1/cells/{name}/camera.jpg", {
        ...getCellRequestOptions(cell),
        parseAs: "blob",
        signal,
      });
      return unwrapData(response).catch(() => null);
    },
    { getRefetchDelayMs: (latestImage) => (latestImage ? FRAME_DELAY_MS : RETRY_DELAY_MS) },
  );
  const [imageUrl, setImageUrl] = useState<string>();
  useEffect(() => {
    const url = image ? URL.createObjectURL(image) : undefined;
    setImageUrl(url);
    return () => void (url && setTimeout(() => URL.revokeObjectURL(url), URL_REVOKE_DELAY_MS));
  }, [image]);
  return (
    <div class="camera">
      {imageUrl ? (
        <img src={imageUrl} alt={`The camera's view of ${cell.name}`} />
      ) : (
        <p class="muted">{image === null ? "No picture from the camera" : "Waiting for the camera…"}</p>
      )}
    </div>
  );
}
