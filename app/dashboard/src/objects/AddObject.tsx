// The upload form. It submits once the files are complete, then prompts for any input that the server reports
// as missing.

import { useLayoutEffect, useState } from "preact/hooks";
import { ApiError } from "../api";
import { useAction } from "../api/hooks";
import { navigateTo } from "../shell/route";
import { createSubmitHandler, NumberField, Select, type FormValues } from "../ui/forms";
import { ErrorNotice } from "../ui/states";
import { AddObjectBySize } from "./AddObjectBySize";
import { CandidatePicker } from "./CandidatePicker";
import { assignFileRoles, downloadFiles, SAMPLES, uploadObject, type UploadFiles } from "./upload";

const MESH_UNITS = ["m", "mm", "cm", "in"];

export function AddObject() {
  const [{ files, values }, setDraft] = useState<{ files: UploadFiles; values: FormValues }>({
    files: {},
    values: {},
  });
  const [isDragOver, setIsDragOver] = useState(false);
  const { isBusy, error, runAction } = useAction();
  const problem = error instanceof ApiError ? error.problem : undefined;
  const needsSelection = problem?.code === "several_objects";

  async function submitIfComplete(files: UploadFiles, values: FormValues) {
    setDraft({ files, values });
    if (files.mesh || (files.depth && (files.camera || values.fx)))
      navigateTo(`objects/${(await uploadObject(files, values)).id}`);
  }
  const addFiles = (selectedFiles: File[]) =>
    selectedFiles.length &&
    runAction(async () => submitIfComplete(assignFileRoles(selectedFiles, files), {}));

  // Listen on the window: a drop outside the target would otherwise navigate away from the page.
  useLayoutEffect(() => {
    const abortController = new AbortController();
    for (const type of ["dragover", "dragleave", "drop"] as const) {
      const handleDragEvent = (event: DragEvent) => {
        event.preventDefault();
        setIsDragOver(type === "dragover");
        if (type === "drop") addFiles([...(event.dataTransfer?.files ?? [])]);
      };
      addEventListener(type, handleDragEvent, { signal: abortController.signal });
    }
    return () => abortController.abort();
  });

  const fileNames = Object.values(files).flatMap((file) => file?.name ?? []);
  return (
    <section class="card add-object" aria-label="Add an object">
      <label class={isDragOver ? "drop-zone drag-over" : "drop-zone"} aria-busy={isBusy}>
        <input
          type="file"
          multiple
          aria-label="Depth image, camera file or mesh"
          onChange={({ currentTarget: input }) => {
            addFiles([...input.files!]);
            input.value = "";
          }}
        />
        <svg viewBox="0 0 24 24" aria-hidden>
          <path d="M12 15V4m0 0L8 8m4-4 4 4M4 14v4a2 2 0 0 0 2 2h12a2 2 0 0 0 2-2v-4" />
        </svg>
        <strong>
          {isBusy
            ? "Measuring…"
            : fileNames.join(" + ") || "Drop a depth image with its camera file, or a mesh"}
        </strong>
        <span class="muted small">
          or click to choose. PNG, TIFF, EXR, NPY or RAW depth; OBJ, STL, PLY or GLB
        </span>
      </label>
      <div class="samples">
        <h2>Or pick a sample</h2>
        {SAMPLES.map((sample) => (
          <button
            onClick={() =>
              runAction(async () =>
                submitIfComplete(assignFileRoles(await downloadFiles(sample.files), {}), {}),
              )
            }
          >
            {sample.title} <span class="muted small">{sample.kind}</span>
          </button>
        ))}
      </div>
      <div class="stack full-width">
        {needsSelection ? (
          <p class="notice" role="status">
            {problem.boxes?.length} objects lie on the table. Click the one that you mean.
          </p>
        ) : (
          <ErrorNotice error={error} />
        )}
        {problem?.boxes && (
          <CandidatePicker
            files={files}
            boxes={problem.boxes}
            onPick={
              needsSelection
                ? (box) => runAction(() => submitIfComplete(files, { ...values, roi: box.join() }))
                : undefined
            }
          />
        )}
        {!error && !isBusy && !files.mesh && !files.depth !== !files.camera && (
          <p class="notice" role="status">
            {files.depth ? "Now drop its camera file, or type the intrinsics." : "Now drop the depth image."}
          </p>
        )}
        {(files.depth || files.mesh) && !needsSelection && (
          <form
            class="fields"
            hidden={isBusy}
            onSubmit={createSubmitHandler((formValues) =>
              runAction(() => submitIfComplete(files, formValues)),
            )}
          >
            {files.mesh && (
              <Select
                key={problem?.units?.[0]}
                label="Unit"
                name="unit"
                options={MESH_UNITS}
                value={problem?.units?.[0]}
              />
            )}
            {files.depth &&
              !files.camera &&
              ["fx", "fy", "cx", "cy"].map((name) => (
                <NumberField label={`${name} (pixels)`} name={name} required />
              ))}
            {files.depth && (
              <NumberField label="Depth scale (m a unit)" name="depth_scale" placeholder="automatic" />
            )}
            <button class="primary">Measure</button>
          </form>
        )}
        <AddObjectBySize />
      </div>
    </section>
  );
}
