"""Measure the memory of a server and its workers through one long evaluation."""

import psutil
import tyro
from harness import (
    PAPER_OBJECT_COUNT,
    get_json,
    post_json,
    print_metric,
    require_condition,
    run_evaluation,
    run_temporary_server,
)

SAMPLE_COUNT = 10


def main(trials: int = 100_000, slack_mb: float = 30, database_url: str | None = None) -> None:
    """Fail if the peak of the last third is more than `slack_mb` above that of the first third."""
    with run_temporary_server(database_url) as (client, process):
        server = psutil.Process(process.pid)
        # Measures every object and starts every worker, before any sample is taken.
        run_evaluation(client, suite="paper", seed=0, trials_per_object=4)
        body = {"suite": "paper", "seed": 0, "trials_per_object": trials // PAPER_OBJECT_COUNT}
        evaluation = post_json(client, "/v1/evaluations", json=body)
        totals_mb = []
        for sample_number in range(1, SAMPLE_COUNT + 1):
            target_count = evaluation["total"] * sample_number // SAMPLE_COUNT
            while evaluation["done"] < target_count and not evaluation["ended_at"]:
                evaluation = get_json(client, f"/v1/evaluations/{evaluation['id']}", wait=0.5)
            sizes_mb = [member.memory_info().rss / 1e6 for member in (server, *server.children())]
            totals_mb.append(sum(sizes_mb))
            breakdown = " + ".join(f"{size_mb:.0f}" for size_mb in sizes_mb)
            print_metric(
                f"After {evaluation['done']} trials", f"{totals_mb[-1]:.0f} MB resident ({breakdown})"
            )
    growth_mb = max(totals_mb[-SAMPLE_COUNT // 3 :]) - max(totals_mb[: SAMPLE_COUNT // 3])
    print_metric("Growth from the first third to the last", f"{growth_mb:.1f} MB")
    require_condition((evaluation["status"], evaluation["errors"]) == ("finished", 0), str(evaluation))
    require_condition(growth_mb <= slack_mb, f"memory grew by {growth_mb:.1f} MB; --slack-mb is {slack_mb}")


if __name__ == "__main__":
    tyro.cli(main)
