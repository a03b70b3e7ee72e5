import { api, getEffectiveSuccess, unwrapData, type Trial } from "../api";
import { useAction } from "../api/hooks";
import { useServer } from "../shell/server";
import { ErrorNotice } from "../ui/states";

/** Inverts the effective verdict of a robot trial, or restores it. The tracker's verdict stays stored. */
export function OverruleButton({
  trial,
  onSuccess,
  isSmall,
}: {
  trial: Trial;
  onSuccess(trial: Trial): void;
  isSmall?: true;
}) {
  const { isOperator } = useServer();
  const { isBusy, error, runAction } = useAction();
  if (!isOperator || trial.cell_kind === "simulated" || trial.status !== "finished") return null;
  const isOverruled = getEffectiveSuccess(trial) !== trial.success;
  const request = {
    params: { path: { trial_id: trial.id } },
    body: { operator_success: isOverruled ? null : !trial.success },
  };
  const toggleVerdict = () =>
    runAction(() => unwrapData(api.PATCH("/v1/trials/{trial_id}", request)).then(onSuccess));
  return (
    <>
      <button class={isSmall && "small"} aria-busy={isBusy} onClick={toggleVerdict}>
        {isOverruled ? "Undo overruling" : `Overrule as ${trial.success ? "failure" : "success"}`}
      </button>
      <ErrorNotice error={error} />
    </>
  );
}
