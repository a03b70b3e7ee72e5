// Hooks that read from the API and send actions to it.

import { useEffect, useState } from "preact/hooks";
import { ApiError } from ".";

const MIN_DELAY_TO_LATENCY_RATIO = 3;
const RETRY_DELAY_MS = 2000;
const TRANSIENT_ERROR_CODES = ["unreachable", "too_many_connections"];

export interface LoadState<T> {
  value?: T;
  error?: Error;
  reload(): void;
}

interface RequestOptions<T> {
  /** Return the delay until the next fetch, or false to stop polling. */
  getRefetchDelayMs?(value: T): number | false;
  /** A change of it fetches again, and keeps the old value until the response arrives. */
  version?: unknown;
}

/** Call `fetchValue` whenever `key` changes, and never return the value of a previous key. */
export function useRequest<T>(
  key: unknown,
  fetchValue: (signal: AbortSignal) => Promise<T>,
  { getRefetchDelayMs, version }: RequestOptions<T> = {},
): LoadState<T> {
  const cacheKey = JSON.stringify(key);
  const [state, setState] = useState<{ cacheKey?: string; value?: T; error?: Error }>({});
  const [reloadCount, setReloadCount] = useState(0);
  useEffect(() => {
    const abortController = new AbortController();
    let timer: number | undefined;
    async function fetchAndSchedule() {
      const startedAtMs = performance.now();
      let delayMs: number | false | undefined;
      try {
        const value = await fetchValue(abortController.signal);
        if (abortController.signal.aborted) return;
        setState({ cacheKey, value });
        delayMs = getRefetchDelayMs?.(value);
      } catch (error) {
        if (abortController.signal.aborted) return;
        setState((previous) => ({
          cacheKey,
          value: previous.cacheKey === cacheKey ? previous.value : undefined,
          error: error as Error,
        }));
        delayMs =
          error instanceof ApiError && TRANSIENT_ERROR_CODES.includes(error.problem.code) && RETRY_DELAY_MS;
      }
      // Poll a slow query less often, so that the polling does not starve a running evaluation.
      if (delayMs)
        timer = setTimeout(
          fetchAndSchedule,
          Math.max(delayMs, MIN_DELAY_TO_LATENCY_RATIO * (performance.now() - startedAtMs)),
        );
    }
    void fetchAndSchedule();
    return () => {
      abortController.abort();
      clearTimeout(timer);
    };
  }, [cacheKey, reloadCount, version]);
  return {
    ...(state.cacheKey === cacheKey && state),
    reload: () => setReloadCount((previousCount) => previousCount + 1),
  };
}

/** Run one user action at a time, and keep the error of the last one. */
export function useAction() {
  const [{ isBusy, error }, setState] = useState<{ isBusy?: boolean; error?: Error }>({});
  async function runAction(action: () => Promise<unknown>) {
    if (isBusy) return;
    setState({ isBusy: true });
    try {
      await action();
      setState({});
    } catch (error) {
      setState({ error: error as Error });
    }
  }
  return { isBusy, error, runAction };
}
