import { useState } from "preact/hooks";
import { api, unwrapData, type Schemas } from "../api";
import { useAction, useRequest } from "../api/hooks";
import { SideSelect } from "../objects/sides";
import { navigateTo } from "../shell/route";
import { useServer } from "../shell/server";
import { createSubmitHandler, NumberField, Select } from "../ui/forms";
import { Card } from "../ui/layout";
import { parseSetupFields, SetupFields } from "../ui/setup";
import { ErrorNotice } from "../ui/states";

export function NewEvaluationForm({ onStarted }: { onStarted(id: string): void }) {
  const { suites, policies, default_policy } = useServer().skills;
  const { isBusy, error, runAction } = useAction();
  const [isRobot, setIsRobot] = useState(false);
  const [selection, setSelection] = useState("bench");
  const [selectedSide, setSelectedSide] = useState("");
  const objectsState = useRequest("objects", (signal) => unwrapData(api.GET("/v1/objects", { signal })));
  const objectOptions = [
    ...suites.map((suite) => [suite, `Suite ${suite}`] as const),
    ...(objectsState.value?.items ?? [])
      .filter((storedObject) => storedObject.can_stand)
      .map(({ id, name }) => [id, name] as const),
  ];
  const selectedObject = objectsState.value?.items.find(({ id }) => id === selection);
  const selectObjects = (suiteOrObjectId: string) => {
    setSelection(suiteOrObjectId);
    setSelectedSide("");
  };
  const handleSubmit = createSubmitHandler((values, form) =>
    runAction(async () => {
      const body = {
        ...parseSetupFields(values),
        ...(suites.includes(selection)
          ? { suite: selection as Schemas["EvaluationRequest"]["suite"] }
          : { object_ids: [selection] }),
        policies: form.getAll("policy") as string[],
        trials_per_object: Number(values.trials),
      };
      if (!body.policies.length) throw new Error("Tick at least one policy.");
      const { id } = await unwrapData(api.POST("/v1/evaluations", { body }));
      return isRobot ? navigateTo("cells") : onStarted(id);
    }),
  );
  return (
    <Card
      title="New evaluation"
      note={`${isRobot ? "On a robot. The policies take turns" : "In simulation. Every policy gets the same starts"}, so two can be compared pair by pair.`}
    >
      <form class="stack" onSubmit={handleSubmit}>
        <SetupFields onRobotSelectionChange={setIsRobot}>
          <Select label="Objects" options={objectOptions} value={selection} onChange={selectObjects} />
          {selectedObject && !isRobot && (
            <SideSelect
              storedObject={selectedObject}
              selectedSide={selectedSide}
              onSideChange={setSelectedSide}
            />
          )}
          <NumberField
            label="Trials for each object"
            name="trials"
            initialValue={20}
            min={1}
            step={1}
            required
          />
        </SetupFields>
        <ErrorNotice error={error ?? objectsState.error} />
        <div class="row">
          <div class="row compact" role="group" aria-label="Policies">
            {policies.map((policy) => (
              <label class="button">
                <input
                  type="checkbox"
                  name="policy"
                  value={policy}
                  defaultChecked={policy === default_policy}
                />
                {policy}
              </label>
            ))}
          </div>
          <button class="primary align-right" aria-busy={isBusy}>
            Start
          </button>
        </div>
      </form>
    </Card>
  );
}
