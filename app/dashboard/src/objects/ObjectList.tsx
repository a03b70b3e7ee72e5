import { api, unwrapData } from "../api";
import { useRequest } from "../api/hooks";
import { buildRouteHash, type Query } from "../shell/route";
import { useServer } from "../shell/server";
import { formatMillimetres, formatObjectMass } from "../ui/format";
import { Heading, Pagination } from "../ui/layout";
import { AsyncContent, EmptyState } from "../ui/states";
import { AddObject } from "./AddObject";
import { Thumbnail } from "./Thumbnail";

const PAGE_SIZE = 60;

export function ObjectList({ query }: { query: Query }) {
  const { isOperator } = useServer();
  const params = { query: { limit: PAGE_SIZE, cursor: query.cursor ? +query.cursor : undefined } };
  const page = useRequest(params, (signal) => unwrapData(api.GET("/v1/objects", { params, signal })));
  return (
    <>
      <Heading title="Objects" note="Show Upend an object, and learn whether a robot could stand it up." />
      {isOperator && <AddObject />}
      <AsyncContent loadState={page}>
        {({ items, next_cursor }) => (
          <>
            {!items.length && (
              <EmptyState title="No objects yet">
                {isOperator
                  ? "Pick a sample above to see the whole job in a few seconds."
                  : "An operator can add one."}
              </EmptyState>
            )}
            <ul class="object-grid">
              {items.map((storedObject) => (
                <li key={storedObject.id}>
                  <a class="card" href={buildRouteHash(`objects/${storedObject.id}`)}>
                    <Thumbnail storedObject={storedObject} />
                    <strong title={storedObject.name}>
                      <bdi>{storedObject.name}</bdi>
                    </strong>
                    <span class="muted small">
                      {storedObject.shape} · {formatMillimetres(storedObject.size_m)}
                    </span>
                    <span class="muted small">{formatObjectMass(storedObject)}</span>
                    {storedObject.can_stand === false && <span class="tag failure">Cannot stand</span>}
                  </a>
                </li>
              ))}
            </ul>
            <Pagination path="objects" query={query} nextCursor={next_cursor} />
          </>
        )}
      </AsyncContent>
    </>
  );
}
