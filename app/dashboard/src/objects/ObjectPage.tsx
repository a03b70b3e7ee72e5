// The page of one object. `?evaluation=` is the ID of the rehearsal whose result is shown.

import { useState } from "preact/hooks";
import { api, unwrapData, type StoredObject } from "../api";
import { useAction, useRequest } from "../api/hooks";
import { buildRouteHash, navigateTo, type Query } from "../shell/route";
import { useServer } from "../shell/server";
import { formatMillimetres, formatObjectMass } from "../ui/format";
import { createSubmitHandler, Field, NumberField, parseNumber } from "../ui/forms";
import { Heading } from "../ui/layout";
import { AsyncContent, ErrorNotice } from "../ui/states";
import { RehearsalPanel } from "./RehearsalPanel";
import { FeaturePanel } from "./FeaturePanel";
import { findSide, SideList } from "./sides";
import { TwinViewer } from "./TwinViewer";

const SOURCE_LABELS = {
  depth: "from a depth image",
  mesh: "from a mesh",
  capture: "from a cell's camera",
  size: "from its size",
  suite: "of a suite",
};

function EditObjectForm({ storedObject, onSuccess }: { storedObject: StoredObject; onSuccess(): void }) {
  const { isBusy, error, runAction } = useAction();
  const params = { path: { object_id: storedObject.id } };
  const massG = storedObject.mass_kg == null ? undefined : +(storedObject.mass_kg * 1000).toPrecision(10);
  const handleSave = createSubmitHandler(({ name, mass }) => {
    // Omit an unedited mass: the conversion from grams is inexact, and any change creates a revision.
    const body = parseNumber(mass) === massG ? { name } : { name, mass_kg: parseNumber(mass, 1000) ?? null };
    void runAction(() => api.PATCH("/v1/objects/{object_id}", { params, body }).then(onSuccess));
  });
  const deleteObject = () =>
    confirm("Delete this object? If it has trials, it is archived and they are kept.") &&
    runAction(() => api.DELETE("/v1/objects/{object_id}", { params }).then(() => navigateTo("objects")));
  return (
    <form class="card stack" onSubmit={handleSave}>
      <div class="fields">
        <Field label="Name">
          <input name="name" defaultValue={storedObject.name} maxLength={200} required />
        </Field>
        <NumberField
          label="Mass (g)"
          name="mass"
          initialValue={massG}
          min={1}
          max={5000}
          placeholder="drawn for each trial"
        />
        <button class="primary" aria-busy={isBusy}>
          Save
        </button>
        <button type="button" class="danger" onClick={deleteObject}>
          Delete
        </button>
      </div>
      <ErrorNotice error={error} />
    </form>
  );
}

export function ObjectPage({ id, query }: { id: string; query: Query }) {
  const { isOperator } = useServer();
  const [isEditing, setIsEditing] = useState(false);
  const [selectedSide, setSelectedSide] = useState("");
  const params = { path: { object_id: id } };
  const loadState = useRequest(id, (signal) =>
    unwrapData(api.GET("/v1/objects/{object_id}", { params, signal })),
  );
  const handleSaved = () => {
    setIsEditing(false);
    loadState.reload();
  };
  return (
    <AsyncContent loadState={loadState}>
      {(storedObject) => (
        <>
          <Heading
            title={storedObject.name}
            note={[
              `A ${storedObject.shape} ${SOURCE_LABELS[storedObject.source]}`,
              formatMillimetres(storedObject.size_m),
              formatObjectMass(storedObject),
            ].join(" · ")}
          >
            <a class="button borderless" href={buildRouteHash("trials", { object_id: id })}>
              Its trials
            </a>
            <a class="button borderless" href={buildRouteHash("results", { object_id: id })}>
              Its results
            </a>
            {isOperator && storedObject.source !== "suite" && !storedObject.archived_at && (
              <button aria-expanded={isEditing} onClick={() => setIsEditing(!isEditing)}>
                Edit
              </button>
            )}
          </Heading>
          {isEditing && <EditObjectForm storedObject={storedObject} onSuccess={handleSaved} />}
          {storedObject.features?.warnings.map((warning) => (
            <p class="notice warning">{warning}</p>
          ))}
          <div class="columns">
            <TwinViewer storedObject={storedObject} side={findSide(storedObject, selectedSide)} />
            <RehearsalPanel
              storedObject={storedObject}
              evaluationId={query.evaluation}
              selectedSide={selectedSide}
              onSideChange={setSelectedSide}
            />
          </div>
          <SideList storedObject={storedObject} selectedSide={selectedSide} onSideChange={setSelectedSide} />
          <FeaturePanel storedObject={storedObject} />
        </>
      )}
    </AsyncContent>
  );
}
