// Hash routes of the form #/view/id?query.

import { useEffect, useState } from "preact/hooks";

export type Query = Record<string, string | undefined>;

export interface Route {
  view: string;
  id?: string;
  query: Query;
}

function parseCurrentRoute(): Route {
  const [, view, id, queryString] = /^#\/([\w-]*)\/?([\w-]*)[^?]*\??(.*)/.exec(location.hash) ?? [];
  return {
    view: view ?? "",
    id: id || undefined,
    query: Object.fromEntries(new URLSearchParams(queryString)),
  };
}

/** Return the URL hash for `path`, omitting null and empty values of `query`. */
export function buildRouteHash(
  path: string,
  query: Record<string, string | number | null | undefined> = {},
): string {
  const nonEmptyParams = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const queryString = new URLSearchParams(nonEmptyParams as string[][]).toString();
  return `#/${path}${queryString && `?${queryString}`}`;
}

export function navigateTo(...target: Parameters<typeof buildRouteHash>) {
  location.hash = buildRouteHash(...target);
}

export function useRoute(): Route {
  const [route, setRoute] = useState(parseCurrentRoute);
  useEffect(() => {
    const updateRoute = () => setRoute(parseCurrentRoute());
    addEventListener("hashchange", updateRoute);
    updateRoute();
    return () => removeEventListener("hashchange", updateRoute);
  }, []);
  return route;
}

export function useTitle(title: string | undefined) {
  useEffect(() => {
    document.title = title ? `${title} · Upend` : "Upend";
  }, [title]);
}
