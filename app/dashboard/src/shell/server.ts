// Server information that all views share.

import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { Schemas } from "../api";

export interface ServerInfo {
  skills: Schemas["Skills"];
  /** False for a viewer, for whom all controls that modify state are hidden. */
  isOperator: boolean;
}

export const ServerContext = createContext<ServerInfo>(undefined!);
export const useServer = () => useContext(ServerContext);
