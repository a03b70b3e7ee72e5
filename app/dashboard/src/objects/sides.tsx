// The sides that an object can stand on: their list, and the form field that selects one.

import type { StoredObject } from "../api";
import { formatMillimetres } from "../ui/format";
import { Select } from "../ui/forms";
import { Card } from "../ui/layout";

export interface SideSelectionProps {
  storedObject: StoredObject;
  /** A side index, "best", or "" for the object's default. */
  selectedSide: string;
  onSideChange(side: string): void;
}

const isBestSideDefault = ({ source }: StoredObject) => source !== "size" && source !== "suite";

export const findSide = ({ sides = [] }: StoredObject, index: string | number | null | undefined) =>
  sides.find(({ side }) => String(side) === String(index));

export function SideSelect({ storedObject, selectedSide, onSideChange }: SideSelectionProps) {
  const { sides = [] } = storedObject;
  if (sides.length < 2) return null;
  const options = [
    ...(isBestSideDefault(storedObject) ? [["", "best"] as const] : ([["", "default"], "best"] as const)),
    ...sides.map(
      ({ side, standing_height_m }) =>
        [String(side), `${side}: ${formatMillimetres([standing_height_m])}`] as const,
    ),
  ];
  return <Select label="Side" name="side" options={options} value={selectedSide} onChange={onSideChange} />;
}

export function SideList({ storedObject: { sides = [] }, selectedSide, onSideChange }: SideSelectionProps) {
  if (!sides.length) return null;
  return (
    <Card
      title="Sides"
      note="The faces that it can stand on. Select one to see the twin with it toward the wall."
    >
      <div class="side-list">
        {sides.map(({ side, standing_height_m, description }) => {
          const isSelected = String(side) === selectedSide;
          return (
            <button aria-pressed={isSelected} onClick={() => onSideChange(isSelected ? "" : String(side))}>
              <span>
                Side {side} · stands {formatMillimetres([standing_height_m])} tall
              </span>
              <span class="muted small">{description}</span>
            </button>
          );
        })}
      </div>
    </Card>
  );
}
