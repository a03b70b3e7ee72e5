// The setup that trials and evaluations share: its form fields, and their conversion to a request.

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import type { Schemas } from "../api";
import { useCells } from "../cells/state";
import { buildRouteHash } from "../shell/route";
import { useServer } from "../shell/server";
import { useTaskLookup } from "../shell/tasks";
import { NumberField, parseNumber, Select, type FormValues } from "./forms";

const TRANSITION_OPTIONS = [["", "default"], "learned", "scripted", "none"] as const;

type GripperName = NonNullable<Schemas["Overrides"]["gripper"]>;
const GRIPPER_LABELS: Record<GripperName, string> = {
  wsg32: "WSG 32",
  "robotiq-2f85": "Robotiq 2F-85",
  "franka-hand": "Franka Hand",
};

export function PolicySelect() {
  const { policies, default_policy } = useServer().skills;
  return <Select label="Policy" name="policy" options={policies} value={default_policy} />;
}

interface SetupFieldsProps {
  /** Fields to render before the setup fields. */
  children?: ComponentChildren;
  /** Called whenever the selected cell changes. */
  onRobotSelectionChange(isRobot: boolean): void;
}

export function SetupFields({ children, onRobotSelectionChange }: SetupFieldsProps) {
  const { conditions, tasks = [] } = useServer().skills;
  const getTask = useTaskLookup();
  const { cells = [], isStale } = useCells();
  const [cellName, setCellName] = useState("sim");
  const [requestedTask, setRequestedTask] = useState("");
  const robotCell = cells.find((cell) => cell.name === cellName);
  const taskNames = robotCell?.tasks ?? tasks.map(({ name }) => name);
  const task = taskNames.includes(requestedTask) ? requestedTask : taskNames[0]!;
  const selectCell = (name: string) => {
    setCellName(name);
    onRobotSelectionChange(name !== "sim");
  };
  const sampledFieldProps = { placeholder: "drawn" };
  const frictionFieldProps = { ...sampledFieldProps, min: 0.05, max: 2 };
  return (
    <>
      <div class="fields">
        {children}
        {cells.length > 0 && (
          <Select
            label="Cell"
            name="cell"
            options={[["sim", "simulation"], ...cells.map((cell) => cell.name)]}
            value={cellName}
            onChange={selectCell}
          />
        )}
        <Select label="Task" name="task" options={taskNames} value={task} onChange={setRequestedTask} />
        {getTask(task).is_chained && (
          <Select label="Transitions" name="transitions" options={TRANSITION_OPTIONS} />
        )}
        {robotCell ? (
          <Select key="tracker" label="Tracker" name="tracker" options={robotCell.trackers} />
        ) : (
          <Select key="conditions" label="Conditions" name="conditions" options={conditions} />
        )}
      </div>
      {robotCell ? (
        <p class="notice warning">
          {isStale ? (
            "This cell's state is unknown. If it is enabled, this moves the arm."
          ) : robotCell.enabled ? (
            `This moves the ${robotCell.cell_kind} arm. A single trial starts at once; an evaluation asks for the object before each trial.`
          ) : (
            <>
              This cell is disabled. <a href={buildRouteHash("cells")}>Enable it</a> first.
            </>
          )}
        </p>
      ) : (
        <details>
          <summary>Match your own cell, or fix the seed</summary>
          <div class="fields">
            <NumberField label="Wall height (mm)" name="wall" min={10} max={1000} {...sampledFieldProps} />
            <NumberField label="Table friction" name="table_friction" {...frictionFieldProps} />
            <NumberField label="Wall friction" name="wall_friction" {...frictionFieldProps} />
            <NumberField label="Finger friction" name="finger_friction" {...frictionFieldProps} />
            <NumberField
              label="Stiffness (N/mm)"
              name="stiffness"
              min={0.2}
              max={20}
              {...sampledFieldProps}
            />
            <Select
              label="Gripper"
              name="gripper"
              options={[["", "default"], ...Object.entries(GRIPPER_LABELS)]}
            />
            <NumberField label="Force limit (N)" name="force_limit" min={10} max={40} placeholder="by mass" />
            <NumberField
              label="Step limit"
              name="step_limit"
              min={1}
              max={1000}
              step={1}
              placeholder="by length"
            />
            <NumberField
              label="Seed"
              name="seed"
              min={0}
              max={Number.MAX_SAFE_INTEGER}
              step={1}
              {...sampledFieldProps}
            />
          </div>
        </details>
      )}
    </>
  );
}

/** Convert the values of `SetupFields` to request fields in SI units. */
export const parseSetupFields = (values: FormValues) => ({
  cell: values.cell,
  tracker: values.tracker,
  task: values.task,
  transitions: values.transitions,
  conditions: values.conditions,
  side: values.side === "best" ? ("best" as const) : parseNumber(values.side),
  seed: parseNumber(values.seed),
  overrides: {
    wall_height_m: parseNumber(values.wall, 1000),
    table_friction: parseNumber(values.table_friction),
    wall_friction: parseNumber(values.wall_friction),
    finger_friction: parseNumber(values.finger_friction),
    stiffness_n_per_m: values.stiffness ? Number(values.stiffness) * 1000 : undefined,
    gripper: values.gripper as GripperName | undefined,
    force_limit_n: parseNumber(values.force_limit),
    step_limit: parseNumber(values.step_limit),
  },
});
