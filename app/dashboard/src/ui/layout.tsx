import type { ComponentChildren } from "preact";
import { buildRouteHash, useTitle, type Query } from "../shell/route";

interface HeadingProps {
  title: string;
  note?: ComponentChildren;
  children?: ComponentChildren;
}

/** The heading of a view, with `children` as its actions. It also sets the document title. */
export function Heading({ title, note, children }: HeadingProps) {
  useTitle(title);
  return (
    <div class="heading">
      <div>
        <h1>
          <bdi>{title}</bdi>
        </h1>
        <div class="row muted">{note}</div>
      </div>
      <div class="row">{children}</div>
    </div>
  );
}

export const Card = ({ title, note, actions, children }: HeadingProps & { actions?: ComponentChildren }) => (
  <section class="card stack" aria-label={title}>
    <div class="heading">
      <div>
        <h2>{title}</h2>
        {note && <p class="muted small">{note}</p>}
      </div>
      {actions && <div class="row">{actions}</div>}
    </div>
    {children}
  </section>
);

/** A definition list that omits the entries whose value is null, undefined or false. */
export const Facts = ({ entries }: { entries: Record<string, ComponentChildren> }) => (
  <dl class="facts">
    {Object.entries(entries)
      .filter(([, value]) => value != null && value !== false)
      .map(([name, value]) => (
        <div>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
  </dl>
);

export const Pagination = ({
  path,
  query,
  nextCursor,
}: {
  path: string;
  query: Query;
  nextCursor?: string | null;
}) => (
  <div class="row pagination">
    {query.cursor && (
      <a class="button" href={buildRouteHash(path, { ...query, cursor: null })}>
        Newest
      </a>
    )}
    {nextCursor && (
      <a class="button" href={buildRouteHash(path, { ...query, cursor: nextCursor })}>
        Older
      </a>
    )}
  </div>
);
