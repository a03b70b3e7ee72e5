import type { ComponentChildren } from "preact";
import { useEffect, useErrorBoundary, useRef } from "preact/hooks";
import { api, ApiError, sessionEvents, unwrapData } from "../api";
import { useAction, useRequest } from "../api/hooks";
import { CellsContext, useCellsSubscription } from "../cells/state";
import logo from "../logo.svg";
import { EmptyState, ErrorNotice, Loading } from "../ui/states";
import { buildRouteHash, useRoute, type Route } from "./route";
import { ServerContext } from "./server";
import { SignIn } from "./SignIn";
import { HEADER_COMPONENTS, VIEWS } from "./views";

function RouteContent({ view, id, query }: Route) {
  const [error] = useErrorBoundary();
  const viewDefinition = VIEWS.get(view);
  if (error) return <ErrorNotice error={new Error(`This view failed. Reload the page. (${error})`)} />;
  if (viewDefinition && !id) return <viewDefinition.List query={query} />;
  if (viewDefinition?.Page && id) return <viewDefinition.Page id={id} query={query} />;
  return (
    <EmptyState title="There is no such page">
      <a href={buildRouteHash("objects")}>Go to Objects</a>
    </EmptyState>
  );
}

const CellsProvider = ({ children }: { children: ComponentChildren }) => (
  <CellsContext.Provider value={useCellsSubscription()}>{children}</CellsContext.Provider>
);

export function App() {
  const route = useRoute();
  const view = route.view || "objects";
  const routeKey = `${view}/${route.id}`;
  const mainRef = useRef<HTMLElement>(null);
  const signOutAction = useAction();
  const {
    value: server,
    error,
    reload,
  } = useRequest("server", async (signal) => {
    const session = await unwrapData(api.GET("/v1/session", { signal }));
    return { session, skills: await unwrapData(api.GET("/v1/skills", { signal })) };
  });
  const isSignedOut = error instanceof ApiError && error.problem.code === "unauthorized";

  useEffect(() => {
    if (!server || isSignedOut) return;
    sessionEvents.addEventListener("unauthorized", reload, { once: true });
    return () => sessionEvents.removeEventListener("unauthorized", reload);
  }, [server, isSignedOut]);

  useEffect(() => {
    scrollTo(0, 0);
    mainRef.current?.focus({ preventScroll: true });
  }, [routeKey]);

  if (isSignedOut) return <SignIn onSuccess={reload} />;
  if (!server) return <main>{error ? <ErrorNotice error={error} /> : <Loading />}</main>;
  const isOperator = server.session.role === "operator";
  return (
    <ServerContext.Provider value={{ skills: server.skills, isOperator }}>
      <CellsProvider>
        <header class="app-header">
          <a class="brand" href={buildRouteHash("objects")}>
            <img src={logo} alt="" width={28} height={28} />
            Upend
          </a>
          <nav aria-label="Views">
            {[...VIEWS].map(([name, { title }]) => (
              <a href={buildRouteHash(name)} aria-current={name === view ? "page" : undefined}>
                {title}
              </a>
            ))}
          </nav>
          {HEADER_COMPONENTS.map((HeaderComponent) => (
            <HeaderComponent />
          ))}
          {!isOperator && <span class="tag">Read only</span>}
          <a class="button borderless" href="docs">
            API
          </a>
          {server.session.key_required && (
            <button
              class="borderless"
              onClick={() => signOutAction.runAction(() => api.DELETE("/v1/session").then(reload))}
            >
              Sign out
            </button>
          )}
        </header>
        <main ref={mainRef} tabIndex={-1}>
          <ErrorNotice error={signOutAction.error} />
          <RouteContent key={routeKey} {...route} view={view} />
        </main>
      </CellsProvider>
    </ServerContext.Provider>
  );
}
