"""Time the opening of Results in Chromium with 100,000 trials stored. Use an idle machine."""

import shutil
import tempfile
import time

import tyro
from harness import format_percentiles, print_metric, run_server
from playwright.sync_api import Browser, sync_playwright
from sqlalchemy import create_engine
from tables import insert_initial_trials, replicate_trials

SELECTOR_BY_PART = {"table": "tbody tr", "charts": ".chart circle", "paired verdict": ".result-summary"}
# Timed inside the page, so that the driver's polling is excluded.
TIMING_SCRIPT = """
window.paintTimes = Promise.all(SELECTORS.map(selector => new Promise(resolve => {
    const observer = new MutationObserver(() => {
        if (!document.querySelector(selector)) return;
        observer.disconnect();
        requestAnimationFrame(() => setTimeout(() => resolve(performance.now() / 1000)));
    });
    observer.observe(document, {childList: true, subtree: true});
})));
"""


def measure_paint_times_s(browser: Browser, url: str) -> list[float]:
    """Return the time from the start of navigation until each part is painted, with an empty cache."""
    with browser.new_context() as context:
        page = context.new_page()
        page.add_init_script(TIMING_SCRIPT.replace("SELECTORS", repr(list(SELECTOR_BY_PART.values()))))
        page.goto(url)
        return page.evaluate("window.paintTimes")


def main(count: int = 100_000, repeats: int = 10) -> None:
    """Store `count` trials, nearly all of two policies on the 400 objects of `unseen`."""
    with (
        tempfile.TemporaryDirectory() as directory,
        run_server(directory) as (client, _),
        sync_playwright() as playwright,
    ):
        insert_initial_trials(client, engine := create_engine(f"sqlite:///{directory}/upend.db"))
        replicate_trials(engine, count)
        rates = client.get("/v1/success-rates").json()["items"]
        print_metric("Trials stored", f"{sum(rate['trials'] for rate in rates):,}")
        # Lets the workers finish the batches that they started before the cancellation.
        time.sleep(5)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for view in ("results", "results?group_by=object"):
            paint_times_s = [
                measure_paint_times_s(browser, f"{client.base_url}/#/{view}") for _ in range(repeats)
            ]
            print_metric(f"/#/{view}, all of it", format_percentiles([max(visit) for visit in paint_times_s]))
            for part, durations_s in zip(SELECTOR_BY_PART, zip(*paint_times_s, strict=True), strict=True):
                print_metric(f"  {part}", format_percentiles(durations_s))


if __name__ == "__main__":
    tyro.cli(main)
