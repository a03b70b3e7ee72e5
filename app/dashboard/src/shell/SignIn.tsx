import { api } from "../api";
import { useAction } from "../api/hooks";
import logo from "../logo.svg";
import { createSubmitHandler, Field } from "../ui/forms";
import { ErrorNotice } from "../ui/states";
import { useTitle } from "./route";

export function SignIn({ onSuccess }: { onSuccess(): void }) {
  const { isBusy, error, runAction } = useAction();
  useTitle("Sign in");
  const handleSignIn = createSubmitHandler(({ key = "" }) =>
    runAction(() => api.POST("/v1/session", { body: { key } }).then(onSuccess)),
  );
  return (
    <main class="sign-in">
      <form class="card stack" onSubmit={handleSignIn}>
        <img src={logo} alt="" width={44} height={44} />
        <div>
          <h1>Sign in to Upend</h1>
          <p class="muted">This server has a key. Whoever runs it can give you one.</p>
        </div>
        <Field label="Key">
          <input name="key" type="password" autocomplete="current-password" required autofocus />
        </Field>
        <ErrorNotice error={error} />
        <button class="primary" aria-busy={isBusy}>
          Sign in
        </button>
      </form>
    </main>
  );
}
