import { useState } from "preact/hooks";
import { api, unwrapData, type Shape } from "../api";
import { useAction } from "../api/hooks";
import { navigateTo } from "../shell/route";
import { createSubmitHandler, Field, NumberField, parseNumber, Select } from "../ui/forms";
import { ErrorNotice } from "../ui/states";

/** The labels of length, width and height for each shape class. A repeated label gets one input. */
export const DIMENSION_LABELS: Record<Shape, [string, string, string]> = {
  box: ["Length", "Width", "Height"],
  circle: ["Diameter", "Diameter", "Height"],
  cylinder: ["Length", "Diameter", "Diameter"],
  peg: ["Length", "Head", "Head"],
};

export function AddObjectBySize() {
  const [shape, setShape] = useState<Shape>("box");
  const { isBusy, error, runAction } = useAction();
  const handleSubmit = createSubmitHandler((values) =>
    runAction(async () => {
      const size_m = DIMENSION_LABELS[shape].map((dimension) => parseNumber(values[dimension], 1000)) as [
        number,
        number,
        number,
      ];
      const body = { shape, size_m, name: values.name };
      navigateTo(`objects/${(await unwrapData(api.POST("/v1/objects", { body }))).id}`);
    }),
  );
  return (
    <details>
      <summary>No file? Type its size</summary>
      <form class="fields" onSubmit={handleSubmit}>
        <Field label="Name">
          <input name="name" maxLength={200} placeholder="optional" />
        </Field>
        <Select
          label="Class"
          options={Object.keys(DIMENSION_LABELS)}
          value={shape}
          onChange={(selectedShape) => setShape(selectedShape as Shape)}
        />
        {[...new Set(DIMENSION_LABELS[shape])].map((dimension) => (
          <NumberField
            key={dimension}
            label={`${dimension} (mm)`}
            name={dimension}
            min={2}
            max={400}
            required
          />
        ))}
        <button aria-busy={isBusy}>Add object</button>
      </form>
      <ErrorNotice error={error} />
    </details>
  );
}
