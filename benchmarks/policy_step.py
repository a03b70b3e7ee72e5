"""Time a step of `WS /v1/policy` against a bare echo on the same server. Use an idle machine."""

import multiprocessing
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import cycle
from multiprocessing.connection import Connection
from pathlib import Path

import httpx
import msgpack
import numpy as np
import tyro
from fastapi import APIRouter, WebSocket
from harness import BOX_REQUEST
from websockets.sync.client import ClientConnection, connect

STEPS_PER_ROUND = 50


def serve_with_echo(data_directory: str, address_sender: Connection) -> None:
    from upend.api import routers, server
    from upend.service.settings import Settings

    router = APIRouter()

    @router.websocket("/echo")
    async def echo_messages(socket: WebSocket) -> None:
        await socket.accept()
        async for message in socket.iter_bytes():
            await socket.send_bytes(message)

    routers.ROUTERS.append(router)
    server.run_server(
        Settings(port=0, data_dir=Path(data_directory), api_key=None, log_level="warning"),
        address_sender.send,
    )


def record_state_messages(client: httpx.Client, object_id: str, policy: str) -> list[bytes]:
    """Return a simulated trial's states, up to the policy's last step, packed as openpi packs them."""
    body = {"object_id": object_id, "policy": policy, "seed": 0}
    trial = client.post("/v1/trials?wait=600", json=body).raise_for_status().json()
    frames = client.get(f"/v1/trials/{trial['id']}/trajectory").json()["frames"][: trial["steps"]]
    states = (np.array(frame["observation"], "<f4").tobytes() for frame in frames)
    array_header = {b"__ndarray__": True, b"dtype": "<f4", b"shape": [17]}
    return [msgpack.packb({"state": array_header | {b"data": state}}) for state in states]


def measure_steps(socket: ClientConnection, messages: list[bytes]) -> Iterator[tuple[float, float]]:
    """Yield each step's round trip and the server's reported inference time, in milliseconds."""
    for step, message in cycle(enumerate(messages)):
        if step == 0:
            socket.send(msgpack.packb({"endpoint": "reset"}))
            socket.recv()
        start_time_s = time.perf_counter()
        socket.send(message)
        reply = socket.recv()
        round_trip_ms = (time.perf_counter() - start_time_s) * 1000
        yield round_trip_ms, msgpack.unpackb(reply).get("server_timing", {}).get("infer_ms", 0)


def main(steps: int = 10_000) -> None:
    """Alternate between the sockets, so that a change in the machine's load affects all alike."""
    with ExitStack() as stack:
        address_receiver, address_sender = multiprocessing.Pipe()
        data_directory = stack.enter_context(tempfile.TemporaryDirectory())
        process = multiprocessing.Process(target=serve_with_echo, args=(data_directory, address_sender))
        process.start()
        address_sender.close()
        stack.callback(process.join)
        stack.callback(process.terminate)
        address = address_receiver.recv()
        client = stack.enter_context(httpx.Client(base_url=address, timeout=600, trust_env=False))
        object_id = client.post("/v1/objects", json=BOX_REQUEST).json()["id"]

        def open_socket(path: str) -> ClientConnection:
            return stack.enter_context(connect(f"ws{address[4:]}{path}", compression=None, proxy=None))

        step_timers = {
            "echo": measure_steps(open_socket("/echo"), record_state_messages(client, object_id, "scripted"))
        }
        for policy in client.get("/v1/skills").json()["policies"]:
            socket = open_socket(f"/v1/policy?object_id={object_id}&policy={policy}")
            socket.recv()
            step_timers[policy] = measure_steps(socket, record_state_messages(client, object_id, policy))
        samples: dict[str, list[tuple[float, float]]] = {name: [] for name in step_timers}
        for _ in range(steps // STEPS_PER_ROUND + 1):
            for name, timer in step_timers.items():
                samples[name] += [next(timer) for _ in range(STEPS_PER_ROUND)]

    percentiles = {
        name: np.percentile(durations_ms[STEPS_PER_ROUND:], [50, 99], axis=0)
        for name, durations_ms in samples.items()
    }
    print(f"{'':<12}{'median ms':>10}{'p99 ms':>10}{'p99 / echo':>12}{'median infer_ms':>17}")
    for name, ((median_ms, infer_ms), (p99_ms, _)) in percentiles.items():
        echo_ratio = p99_ms / percentiles["echo"][1, 0]
        print(f"{name:<12}{median_ms:>10.3f}{p99_ms:>10.3f}{echo_ratio:>12.2f}{infer_ms:>17.3f}")


if __name__ == "__main__":
    tyro.cli(main)
