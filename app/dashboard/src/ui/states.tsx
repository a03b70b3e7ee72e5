// Placeholders for content that is loading, empty or failed.

import type { ComponentChildren } from "preact";
import type { LoadState } from "../api/hooks";

export const Loading = () => (
  <p class="loading" role="status">
    Loading…
  </p>
);

export const ErrorNotice = ({ error }: { error?: Error }) =>
  error ? (
    <p class="notice failure" role="alert">
      {error.message}
    </p>
  ) : null;

export const EmptyState = ({ title, children }: { title: string; children?: ComponentChildren }) => (
  <div class="empty">
    <strong>{title}</strong>
    <p>{children}</p>
  </div>
);

/** Render `children` with the loaded value. An error is shown above the last value, if there is one. */
export function AsyncContent<T>({
  loadState,
  children,
}: {
  loadState: LoadState<T>;
  children(value: T): ComponentChildren;
}) {
  return (
    <>
      <ErrorNotice error={loadState.error} />
      {loadState.value !== undefined ? children(loadState.value) : !loadState.error && <Loading />}
    </>
  );
}
