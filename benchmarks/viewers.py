"""Check that each of many viewers gets every frame of a live trial, during an evaluation and uploads."""

import asyncio
import json
from contextlib import AsyncExitStack
from typing import Any

import httpx
import tyro
from harness import (
    BOX_REQUEST,
    get_json,
    post_json,
    print_metric,
    read_sample_upload,
    require_condition,
    run_temporary_server,
)
from websockets.asyncio.client import ClientConnection, connect

from upend.service.execution.scheduler import MAX_REALTIME_TRIALS


async def read_messages(socket: ClientConnection) -> list[dict[str, Any]]:
    return [json.loads(message) async for message in socket]


async def upload_repeatedly(client: httpx.Client, stop_event: asyncio.Event) -> int:
    files = read_sample_upload()
    upload_count = 0
    while not (upload_count and stop_event.is_set()):
        await asyncio.to_thread(post_json, client, "/v1/objects/from-depth", files=files)
        upload_count += 1
    return upload_count


async def watch_trial(client: httpx.Client, viewers: int, stalled: int, pace: int) -> None:
    box = post_json(client, "/v1/objects", json=BOX_REQUEST)
    evaluation = post_json(
        client, "/v1/evaluations", json={"object_ids": [box["id"]], "trials_per_object": 20_000}
    )
    # Other trials keep the watched one queued until half of its viewers connect. The rest join as it runs.
    realtime_body = {"object_id": box["id"], "realtime": True, "seed": 0}
    slow_body = realtime_body | {"overrides": {"pace": 5}}
    blocking_trials = [
        post_json(client, "/v1/trials", json=slow_body) for _ in range(3 * MAX_REALTIME_TRIALS)
    ]
    watched_trial = post_json(client, "/v1/trials", json=realtime_body | {"overrides": {"pace": pace}})
    path = f"/v1/trials/{watched_trial['id']}"
    url = f"ws://{client.base_url.netloc.decode()}{path}/stream"

    async with AsyncExitStack() as stack:

        async def connect_viewer(**options: Any) -> ClientConnection:
            connection = connect(url, proxy=None, open_timeout=None, ping_interval=None, **options)
            return await stack.enter_async_context(connection)

        for _ in range(stalled):
            (await connect_viewer(close_timeout=0)).transport.pause_reading()
        early_sockets = await asyncio.gather(*(connect_viewer() for _ in range(viewers // 2)))
        early_readers = [asyncio.create_task(read_messages(socket)) for socket in early_sockets]
        stop_event = asyncio.Event()
        uploads = asyncio.gather(upload_repeatedly(client, stop_event), upload_repeatedly(client, stop_event))
        for trial in reversed(blocking_trials):
            post_json(client, f"/v1/trials/{trial['id']}/cancel")
        while not (await asyncio.to_thread(get_json, client, f"{path}/trajectory"))["frames"]:
            await asyncio.sleep(0.1)
        late_sockets = await asyncio.gather(*(connect_viewer() for _ in range(viewers - len(early_sockets))))
        print_metric("The trial, once all had joined", get_json(client, path)["status"])
        received = await asyncio.gather(*early_readers, *map(read_messages, late_sockets))
        stop_event.set()
        print_metric("Uploads meanwhile", sum(await uploads))

    trial = get_json(client, path)
    frames = get_json(client, f"{path}/trajectory")["frames"]
    expected = [*({"type": "frame", **frame} for frame in frames), {"type": "end", "trial": trial}]
    complete_count = sum(messages[0]["type"] == "scene" and messages[1:] == expected for messages in received)
    evaluation = get_json(client, f"/v1/evaluations/{evaluation['id']}")
    print_metric("The evaluation meanwhile", "{status}, {done} done, {errors} errors".format_map(evaluation))
    print_metric(
        f"Viewers with all {len(frames)} frames",
        f"{complete_count} of {viewers}, beside {stalled} that never read",
    )
    require_condition(complete_count == viewers, f"{viewers - complete_count} viewers missed a message")
    require_condition(trial["status"] == "finished", f"the trial ended as {trial['status']}")
    require_condition(not evaluation["errors"], f"the evaluation had {evaluation['errors']} errors")


def main(viewers: int = 100, stalled: int = 5, pace: int = 3, database_url: str | None = None) -> None:
    """`pace` makes the trial that many times longer."""
    with run_temporary_server(database_url) as (client, _):
        asyncio.run(watch_trial(client, viewers, stalled, pace))


if __name__ == "__main__":
    tyro.cli(main)
