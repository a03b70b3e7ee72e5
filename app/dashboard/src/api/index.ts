// The public API, typed from its OpenAPI document.

import createClient, { createQuerySerializer, type MethodResponse } from "openapi-fetch";
import type { components, paths } from "./schema";

export type Schemas = components["schemas"];
export type StoredObject = MethodResponse<typeof api, "get", "/v1/objects/{object_id}">;
export type Side = NonNullable<StoredObject["sides"]>[number];
export type Trial = Schemas["Trial"];
export type Frame = Schemas["Frame"];
export type Evaluation = Schemas["Evaluation"];
export type Rate = Schemas["Rate"];
export type PolicyComparison = MethodResponse<typeof api, "get", "/v1/comparisons">;
export type Shape = StoredObject["shape"];
export type PixelBox = [number, number, number, number];

/** Scales the force displays of a trial that recorded no `force_limit_n`. */
export const NOMINAL_FORCE_LIMIT_N = 10;

/** A problem document. Only some error codes have the optional members. */
interface Problem {
  code: string;
  detail: string;
  boxes?: PixelBox[];
  depth_scale?: number | null;
  units?: string[];
}

export class ApiError extends Error {
  constructor(readonly problem: Problem) {
    super(problem.detail);
  }
}

/** Dispatches `unauthorized` when the server rejects the session cookie. */
export const sessionEvents = new EventTarget();

const baseUrl = new URL(".", location.href).href;
const serializeQuery = createQuerySerializer();

/** Return the absolute URL of `path`, including any prefix that a proxy adds. */
export function buildApiUrl(path: string, query: Record<string, unknown> = {}): string {
  const queryString = serializeQuery(query);
  return baseUrl + path.slice(1) + (queryString && `?${queryString}`);
}

export const api = createClient<paths>({ baseUrl: baseUrl });

const REQUESTED_AT_HEADER = "Upend-Requested-At";
let serverTimeS: number | undefined;

/** Record the `server_time_s` of the displayed cell state. It timestamps later POST requests. */
export function setServerTime(timeS: number | undefined) {
  serverTimeS = timeS;
}

/**
 * Return the request timestamp header. An action of several requests reads it once, at the click, so that a
 * stop between the requests rejects the remaining ones.
 */
export const getRequestTimeHeaders = (): Record<string, string> =>
  serverTimeS === undefined ? {} : { [REQUESTED_AT_HEADER]: String(serverTimeS) };

api.use({
  onRequest({ request }) {
    if (request.method === "POST" && serverTimeS !== undefined && !request.headers.has(REQUESTED_AT_HEADER))
      request.headers.set(REQUESTED_AT_HEADER, String(serverTimeS));
  },
  async onResponse({ response }) {
    if (response.ok) return;
    if (response.status === 401) sessionEvents.dispatchEvent(new Event("unauthorized"));
    // The body is not a problem document if a proxy generated the error page.
    const fallbackProblem = { code: "unreachable", detail: `The server answered ${response.status}.` };
    throw new ApiError(await response.json().catch(() => fallbackProblem));
  },
  onError: ({ request }) =>
    request.signal.aborted
      ? undefined
      : new ApiError({ code: "unreachable", detail: "The server does not answer. Is Upend still running?" }),
});

/** Return the response body. The middleware throws on failure, so `data` is always present. */
export async function unwrapData<T>(response: Promise<{ data?: T }>): Promise<T> {
  return (await response).data as T;
}

/** Fetch success rates. The cast selects JSON, the default `format`, from the route's response types. */
export async function getRates(query: Record<string, string | undefined>, signal: AbortSignal) {
  return (
    (await unwrapData(api.GET("/v1/success-rates", { params: { query }, signal }))) as { items: Rate[] }
  ).items;
}

/** Return the options of a multipart request, omitting empty fields. */
export function buildMultipartOptions(fields: Record<string, string | File | undefined>) {
  const form = new FormData();
  for (const [name, value] of Object.entries(fields)) if (value) form.set(name, value);
  return { body: form as never };
}

export const isActive = (job: { status: string }) => job.status === "queued" || job.status === "running";

/** Return the operator's verdict if there is one, and otherwise the automatic one. */
export const getEffectiveSuccess = (trial: Trial) => trial.operator_success ?? trial.success;
