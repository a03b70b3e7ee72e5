// A depth image with the bounding boxes of an error response. With `onPick`, each box is a button.

import { useEffect, useState } from "preact/hooks";
import { api, buildMultipartOptions, unwrapData, type PixelBox } from "../api";
import { useRequest } from "../api/hooks";
import { toCssPercent } from "../ui/indicators";
import { AsyncContent } from "../ui/states";
import type { UploadFiles } from "./upload";

export function CandidatePicker({
  files,
  boxes,
  onPick,
}: {
  files: UploadFiles;
  boxes: PixelBox[];
  onPick?(box: PixelBox): void;
}) {
  const [imageSize, setImageSize] = useState<{ width: number; height: number }>();
  const imageUrlState = useRequest(files.depth?.name, async (signal) => {
    const request = { ...buildMultipartOptions({ ...files }), signal, parseAs: "blob" as const };
    return URL.createObjectURL(await unwrapData(api.POST("/v1/depth-picture", request)));
  });
  useEffect(() => () => URL.revokeObjectURL(imageUrlState.value ?? ""), [imageUrlState.value]);
  return (
    <AsyncContent loadState={imageUrlState}>
      {(url) => (
        <div class="candidate-picker">
          <img
            src={url}
            alt="The depth image, with nearer things lighter"
            onLoad={({ currentTarget: image }) =>
              setImageSize({ width: image.naturalWidth, height: image.naturalHeight })
            }
          />
          {imageSize &&
            boxes.map((box, index) => (
              <button
                type="button"
                aria-label={`Object ${index + 1}`}
                disabled={!onPick}
                onClick={() => onPick?.(box)}
                style={{
                  left: toCssPercent(box[0] / imageSize.width),
                  top: toCssPercent(box[1] / imageSize.height),
                  width: toCssPercent((box[2] - box[0]) / imageSize.width),
                  height: toCssPercent((box[3] - box[1]) / imageSize.height),
                }}
              >
                <span>{index + 1}</span>
              </button>
            ))}
        </div>
      )}
    </AsyncContent>
  );
}
