// The registry of views and header components. Adding either takes one entry here.

import type { ComponentType } from "preact";
import { CellsView } from "../cells/CellsView";
import { StopButton } from "../cells/StopButton";
import { ObjectList } from "../objects/ObjectList";
import { ObjectPage } from "../objects/ObjectPage";
import { ResultsView } from "../results/ResultsView";
import { TrialList } from "../trial/TrialList";
import { TrialPage } from "../trial/TrialPage";
import type { Query } from "./route";

export interface View {
  title: string;
  /** Rendered at #/name. */
  List: ComponentType<{ query: Query }>;
  /** Rendered at #/name/id. */
  Page?: ComponentType<{ id: string; query: Query }>;
}

export const VIEWS = new Map<string, View>([
  ["objects", { title: "Objects", List: ObjectList, Page: ObjectPage }],
  ["trials", { title: "Trials", List: TrialList, Page: TrialPage }],
  ["results", { title: "Results", List: ResultsView }],
  ["cells", { title: "Cells", List: CellsView }],
]);

/** Components of the sticky header. They stay mounted when the view changes or throws. */
export const HEADER_COMPONENTS: ComponentType[] = [StopButton];
