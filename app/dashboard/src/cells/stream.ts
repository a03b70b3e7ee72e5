// Subscribes to the cell states over a websocket, and timestamps each with the time of its request.

import type { MethodResponse } from "openapi-fetch";
import { api, buildApiUrl, unwrapData } from "../api";

export type Cell = MethodResponse<typeof api, "get", "/v1/cells/{name}">;

export interface Snapshot {
  cells: Cell[];
  /** From `Date.now`. The server read `cells` after this time, whatever the latency of the response. */
  requestedAtMs: number;
}

interface CellsMessage {
  items: Cell[];
  echo: number | null;
}

const PING_PERIOD_MS = 400;
const RECONNECT_PERIOD_MS = 1000;
const SILENCE_TIMEOUT_MS = 10_000;

/** Call `publish` with each newer state until the returned function is called. */
export function subscribeToCells(publish: (snapshot: Snapshot) => void): () => void {
  const abortController = new AbortController();
  let latestSnapshot: Snapshot | undefined;
  let socket: WebSocket | undefined;
  let connectedAtMs = Date.now();
  let isFetching = false;

  function publishIfNewer(cells: Cell[], requestedAtMs: number) {
    if (abortController.signal.aborted) return;
    // Discard an HTTP response that is older than the last websocket message.
    if (cells[0] && cells[0].server_time_s < (latestSnapshot?.cells[0]?.server_time_s ?? 0) && isSocketOpen())
      return;
    publish((latestSnapshot = { cells, requestedAtMs }));
    // The set of cells is fixed at server start, so an empty list cannot change.
    if (!cells.length) unsubscribe();
  }

  const isSocketOpen = () => socket?.readyState === WebSocket.OPEN;

  /**
   * Fetch the cells over HTTP, which reports an expired session where a rejected websocket does not. At most
   * one request is pending, which leaves a connection free for a stop request.
   */
  async function fetchCells() {
    if (isFetching) return;
    isFetching = true;
    const requestedAtMs = Date.now();
    const signal = AbortSignal.any([abortController.signal, AbortSignal.timeout(SILENCE_TIMEOUT_MS)]);
    const page = await unwrapData(api.GET("/v1/cells", { signal })).catch(() => undefined);
    isFetching = false;
    if (page) publishIfNewer(page.items, requestedAtMs);
  }

  function openSocket() {
    socket?.close();
    const startedAtMs = (connectedAtMs = Date.now());
    socket = new WebSocket(buildApiUrl("/v1/cells/stream").replace(/^http/, "ws"));
    socket.onmessage = (event) => {
      const { items, echo }: CellsMessage = JSON.parse(event.data);
      publishIfNewer(items, echo ?? startedAtMs);
    };
  }

  function pingOrReconnect() {
    const nowMs = Date.now();
    const isSilent = nowMs - Math.max(connectedAtMs, latestSnapshot?.requestedAtMs ?? 0) > SILENCE_TIMEOUT_MS;
    const isClosed = !socket || socket.readyState >= WebSocket.CLOSING;
    if (isSilent || (isClosed && nowMs - connectedAtMs > RECONNECT_PERIOD_MS)) openSocket();
    if (isSocketOpen()) socket!.send(JSON.stringify({ echo: nowMs }));
    else void fetchCells();
  }

  function unsubscribe() {
    abortController.abort();
    clearInterval(timer);
    socket?.close();
  }

  const timer = setInterval(pingOrReconnect, PING_PERIOD_MS);
  void fetchCells().then(() => abortController.signal.aborted || socket || openSocket());
  return unsubscribe;
}
