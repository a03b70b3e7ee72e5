"""Fuzz the MXT, Net F/T, WSG and Robotiq drivers with device replies, in-process and with no network.

A driver must raise DeviceError or return finite, physically possible values.
The first byte selects the target.
"""

import io
import socket
import struct
import tomllib
from collections.abc import Iterable
from contextlib import closing, suppress
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import httpx
import numpy as np
from fuzzing import instrument_imports, run_fuzzer

with instrument_imports():
    from upend.hardware import config
    from upend.hardware.drivers import mxt, netft, robotiq, wsg
    from upend.hardware.drivers.devices import DeviceError, Gripper

SEPARATOR = b"||"
MAX_WIDTH_M = 1.0
NETFT_SETTINGS = (
    b'<?xml version="1.0" encoding="utf-8"?><netft><scfgfu>N</scfgfu><scfgtu>Nmm</scfgtu>'
    b"<cfgcpf>1e6</cfgcpf><cfgcpt>1e3</cfgcpt></netft>"
)


def load_template(name: str) -> config.CellConfig:
    text = (config.TEMPLATE_DIRECTORY / f"{name}.toml").read_text()
    return config.validate_config(tomllib.loads(text.replace('# host = ""', 'host = "127.0.0.1"')))


ASSISTA = load_template("assista")
UR5E = load_template("ur5e")


class ReplaySocket:
    """Returns one of `replies` for each `recv`, and discards what is sent."""

    def __init__(self, replies: Iterable[bytes]) -> None:
        self.replies = list(replies)

    def __enter__(self) -> None:
        pass

    def discard(self, *_: object) -> None:
        pass

    __exit__ = connect = setblocking = setsockopt = send = sendall = close = discard

    def recv(self, max_bytes: int) -> bytes:
        if not self.replies:
            raise TimeoutError
        return self.replies.pop(0)[:max_bytes]

    def makefile(self, _: str) -> io.BytesIO:
        return io.BytesIO(b"".join(self.replies))


def replace_sockets(link: ReplaySocket) -> Any:
    return patch.multiple(socket, socket=lambda *_: link, create_connection=lambda *_: link)


def fuzz_mxt(data: bytes) -> None:
    link = ReplaySocket(data.split(SEPARATOR))
    selector = SimpleNamespace(select=lambda *_: (link.replies, [], []))
    with replace_sockets(link), patch.object(mxt, "select", selector), closing(mxt.MxtArm(ASSISTA)) as arm:
        arm.send(None)
        if feedback := arm.receive():
            assert np.isfinite(feedback.flange).all()
            with patch.object(link, "send") as send:
                arm.send(feedback.flange)
            # Holding the reported pose must not command a different one.
            target = mxt.decode_flange_pose(mxt.PACKET.unpack(send.call_args.args[0])[4:10])
            assert np.allclose(target, feedback.flange, atol=1e-4)


def fuzz_netft(data: bytes) -> None:
    settings, *records = data.split(SEPARATOR)
    reply = httpx.Response(200, content=settings, request=httpx.Request("GET", "/"))
    with (
        replace_sockets(ReplaySocket(records)),
        patch.object(httpx, "get", lambda *_, **__: reply),
        closing(netft.NetFtSensor(ASSISTA)) as sensor,
    ):
        sensor.start_streaming()
        if (wrench := sensor.read_wrench()) is not None:
            assert np.isfinite(wrench).all()


def exercise_gripper(gripper: Gripper) -> None:
    with closing(gripper):
        assert 0 < gripper.stroke_m < MAX_WIDTH_M
        for width_m in (0.0, 0.05, 0.0):
            assert abs(gripper.read_state().width_m) < MAX_WIDTH_M
            gripper.move_fingers(width_m)
        gripper.prepare_fingers()


def fuzz_wsg_stream(data: bytes) -> None:
    with replace_sockets(ReplaySocket([data])):
        exercise_gripper(wsg.WsgGripper(ASSISTA))


def encode_wsg_frames(data: bytes) -> bytes:
    return b"".join(wsg.encode_packet(part[0], part[1:]) for part in data.split(SEPARATOR) if part)


def fuzz_wsg_payloads(data: bytes) -> None:
    """Add valid checksums, which mutation alone would not find."""
    fuzz_wsg_stream(encode_wsg_frames(data))


def fuzz_robotiq(data: bytes) -> None:
    with replace_sockets(ReplaySocket(data.split(SEPARATOR))):
        exercise_gripper(robotiq.RobotiqGripper(UR5E))


def build_seeds() -> list[bytes]:
    """Return one valid exchange for each of TARGETS."""
    pose = mxt.PACKET.pack(0, 7, 7, 0, 500, 0, 300, 3.1, 0.5, 3.1, 0, 0, 7, *[0] * 44)
    record = netft.RDT_RECORD.pack(1, 1, 0, 1, 2, 3, 4, 5, 6)
    state = [
        struct.pack("<BHI", wsg.WsgCommand.SYSTEM_STATE, 0, wsg.HOMED_FLAG),
        struct.pack("<BHB", wsg.WsgCommand.GRIP_STATE, 0, wsg.GRIP_IDLE),
        struct.pack("<BHf", wsg.WsgCommand.WIDTH, 0, 30),
    ]
    limits = struct.pack("<BH8f", wsg.WsgCommand.LIMITS, 0, 68, 5, 400, 100, 5000, 5, 50, 50)
    pending, blocked = (struct.pack("<BH", wsg.WsgCommand.MOVE, status) for status in (26, 29))
    payloads = SEPARATOR.join([limits, *state * 2, pending, blocked, *state * 2])
    lines = b"STA 3||FLT 0||OBJ 3||POS 100||POS 100||STA 3||FLT 0||OBJ 3||POS 100||ack||STA 3||FLT 0||PRE 230"
    return [pose, NETFT_SETTINGS + SEPARATOR + record, encode_wsg_frames(payloads), payloads, lines]


TARGETS = (fuzz_mxt, fuzz_netft, fuzz_wsg_stream, fuzz_wsg_payloads, fuzz_robotiq)


def fuzz_device_codec(data: bytes) -> None:
    if data:
        with suppress(DeviceError):
            TARGETS[data[0] % len(TARGETS)](data[1:])


if __name__ == "__main__":
    run_fuzzer(fuzz_device_codec, [bytes([index]) + seed for index, seed in enumerate(build_seeds())], 1024)
