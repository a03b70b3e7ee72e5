"""The drivers' and the emulator's bytes against the makers' layouts, without the project's codecs."""

import socket
import struct
import threading
from binascii import crc_hqx
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from upend.emulator.config import EmulatorConfig
from upend.hardware.drivers.connect import open_arm, open_force_sensor, open_gripper
from upend.hardware.drivers.devices import DeviceError

HOME, PENDING, SUCCESS, STOP, ACKNOWLEDGE = map(
    bytes.fromhex,
    (
        "AAAAAA200100008F83",
        "AAAAAA2002001A00FC32",
        "AAAAAA2002000000B3FD",
        "AAAAAA2200000E76",
        "AAAAAA24030061636BDCB9",
    ),
)


def build_config(section_name, robot="assista", **changes):
    config = EmulatorConfig(arm=robot, patience_s=30).build_cell_config()
    return config.model_copy(update={section_name: getattr(config, section_name).model_copy(update=changes)})


@pytest.fixture
def udp_socket():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as connection:
        connection.bind(("127.0.0.1", 0))
        connection.settimeout(30)
        yield connection


@pytest.fixture(scope="module")
def control(run_emulator):
    with run_emulator("--timeout-cycles", 30) as control:
        yield control


def unpack_field(packet, offset, layout):
    return struct.unpack_from(layout, packet, offset)


def build_mxt_packet(command=0, send=0, receive=7, pose=(0,) * 6, flags=(0, 0), count=0):
    packet = bytearray(196)
    struct.pack_into("<3H", packet, 0, command, send, receive)
    struct.pack_into("<6f", packet, 8, *pose)
    struct.pack_into("<2I", packet, 40, *flags)
    struct.pack_into("<I", packet, 60, count)
    return packet


def test_mxt_driver_polls_commands_and_ends(udp_socket):
    arm = open_arm(build_config("arm", port=udp_socket.getsockname()[1]))
    arm.send(None)
    poll, address = udp_socket.recvfrom(999)
    assert poll == build_mxt_packet()
    pose = (500, -20, 539, 3.1, 0.4, -3.1)
    udp_socket.sendto(build_mxt_packet(0, 7, 7, (0,) * 6), address)
    udp_socket.sendto(b"stray", address)
    udp_socket.sendto(build_mxt_packet(0, 7, 7, pose, (7, 0x00100000)), address)
    flange = arm.receive(30).flange
    assert flange[:3, 3] == pytest.approx((0.5, -0.02, 0.539))
    assert flange[:3, :3] == pytest.approx(Rotation.from_euler("xyz", pose[3:]).as_matrix(), abs=1e-6)

    # Both A and C pass half a turn, and must not jump by a whole one.
    flange[:3, :3] = Rotation.from_euler("xyz", (3.2, 0.4, -3.2)).as_matrix()
    arm.send(flange)
    move = udp_socket.recv(999)
    assert unpack_field(move, 8, "<6f") == pytest.approx((500, -20, 539, 3.2, 0.4, -3.2))
    assert move == build_mxt_packet(1, 1, 7, unpack_field(move, 8, "<6f"), (7, 0x00100000), count=1)
    assert arm.receive() is None
    arm.close()
    assert udp_socket.recv(999) == b"\xff" + bytes(195)


def test_mxt_angles_stay_continuous_as_the_tool_passes_level(udp_socket):
    with closing(open_arm(build_config("arm", port=udp_socket.getsockname()[1]))) as arm:
        flange = np.eye(4)
        for b in (0, 0.8, 1.5, np.pi / 2, 1.6):
            flange[:3, :3] = Rotation.from_euler("xyz", (0.3, b, 0.2)).as_matrix()
            arm.send(flange)
            assert unpack_field(udp_socket.recv(999), 20, "<3f") == pytest.approx((0.3, b, 0.2), abs=1e-5)


@pytest.mark.parametrize(
    ("displacements_mm", "send_type", "alarm"),
    [
        ((0.05, 0.1, 0.15, 0.175, 0.1, 0.05, 0), 1, None),
        ((5,), 1, "overspeed"),
        ((0.05, 0.1, 0.15, 0.175, 0), 1, "overspeed"),
        ((0,), 2, "wrong_send_type"),
    ],
    ids=["ramp", "jump", "sudden stop from 50 mm/s", "joint target"],
)
def test_emulated_assista_replies_and_raises_alarms(control, udp_socket, displacements_mm, send_type, alarm):
    control.clear()
    control.jog((0.2, 0, 0.25, 0, 0, 0))
    udp_socket.connect(("127.0.0.1", control.config.arm.port))
    poll = build_mxt_packet(count=41)
    struct.pack_into("<H", poll, 108, 7)
    udp_socket.send(poll)
    reply = udp_socket.recv(999)
    assert (
        len(reply),
        unpack_field(reply, 2, "<2H"),
        unpack_field(reply, 40, "<2I"),
        unpack_field(reply, 60, "<I"),
    ) == (
        196,
        (7, 7),
        (7, 0),
        (41,),
    )
    assert (unpack_field(reply, 108, "<H"), reply[112:152]) == ((7,), reply[8:48])
    # The wall's foot is 750 mm before the robot, and the fingertips 180 mm from the flange.
    pose = np.array(unpack_field(reply, 8, "<6f"))
    assert np.abs(pose) == pytest.approx((550, 0, 430, np.pi, 0, np.pi), abs=1e-3)

    for displacement_mm in displacements_mm:
        pose[0] += displacement_mm
        udp_socket.send(build_mxt_packet(1, send_type, 7, pose, (7, 0)))
    udp_socket.send(build_mxt_packet(count=99))
    if alarm:
        while control.truth()["alarm"] is None:
            pass
        udp_socket.settimeout(0.3)
        with pytest.raises(TimeoutError):
            while True:
                assert unpack_field(udp_socket.recv(999), 60, "<I") != (99,)
    else:
        while unpack_field(udp_socket.recv(999), 60, "<I") != (99,):
            pass
        control.advance(29 * 0.0035)
        udp_socket.send(build_mxt_packet())
        assert unpack_field(udp_socket.recv(999), 58, "<H") == (29,)
        control.advance(30 * 0.0035)
    assert control.truth()["alarm"] == (alarm or "timeout")
    control.clear()


def build_wsg_frame(command, payload=b""):
    body, crc = b"\xaa\xaa\xaa" + struct.pack("<BH", command, len(payload)) + payload, 0xFFFF
    for byte in body:
        crc = crc_hqx(bytes([(crc ^ byte) & 255]), 0) ^ crc >> 8
    return body + struct.pack("<H", crc)


def read_wsg(stream):
    head = stream.read(6)
    return head and head + stream.read(unpack_field(head, 4, "<H")[0] + 2)


@contextmanager
def serve_tcp_device(read, build_reply):
    """Yields a port, and the requests that came to it."""
    requests = []

    def serve():
        with listener.accept()[0] as client, client.makefile("rb") as stream:
            while request := read(stream):
                requests.append(request)
                client.sendall(build_reply(request))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1], requests


def test_wsg_driver_homes_moves_and_grips_where_blocked():
    assert [build_wsg_frame(0x20, b"\0"), build_wsg_frame(0x22), build_wsg_frame(0x24, b"ack")] == [
        HOME,
        STOP,
        ACKNOWLEDGE,
    ]
    values = {0x53: struct.pack("<8f", 68, 5, 400, 100, 5000, 5, 50, 50), 0x40: struct.pack("<I", 1 << 12)}
    values |= {0x41: b"\0", 0x43: struct.pack("<f", 35)}

    def build_reply(request):
        if request == HOME:
            values[0x40] = struct.pack("<I", 1)
            return PENDING + build_wsg_frame(0x44, bytes(6)) + SUCCESS
        if (command := request[3]) in (0x21, 0x25):
            values[0x41] = b"\4" if command == 0x25 else b"\0"
            return build_wsg_frame(command, b"\x1a\0") + build_wsg_frame(
                command, b"\x1d\0" if command == 0x21 else b"\0\0"
            )
        return build_wsg_frame(command, b"\0\0" + values.get(command, b""))

    with (
        serve_tcp_device(read_wsg, build_reply) as (port, requests),
        closing(open_gripper(build_config("gripper", port=port))) as wsg,
    ):
        assert not wsg.read_state().is_ready
        wsg.prepare_fingers()
        wsg.move_fingers(0.02)
        assert wsg.read_state().is_moving
        gripper_state = wsg.read_state()
    assert (gripper_state.width_m, gripper_state.is_holding, gripper_state.is_moving, wsg.stroke_m) == (
        0.035,
        True,
        False,
        0.068,
    )
    assert [request for request in requests if request[3] not in values] == [
        ACKNOWLEDGE,
        build_wsg_frame(0x32, struct.pack("<f", 10)),
        HOME,
        build_wsg_frame(0x21, struct.pack("<B2f", 0, 20, 100)),
        build_wsg_frame(0x25, struct.pack("<2f", 35, 100)),
        build_wsg_frame(0x07),
    ]


@pytest.mark.parametrize(
    "reply",
    [
        build_wsg_frame(0x53, bytes(34))[:-1] + b"\0",
        b"ERR HOME 14\n",
        build_wsg_frame(0x53, b"\x10\0"),
        build_wsg_frame(0x53, struct.pack("<H8f", 0, np.nan, 5, 400, 100, 5000, 5, 50, 50)),
    ],
)
def test_wsg_driver_rejects_an_invalid_reply(reply):
    def build_reply(request):
        # Acknowledge DISCONNECT, or closing the driver would wait for the whole reply timeout.
        return build_wsg_frame(0x07, bytes(2)) if request[3] == 0x07 else reply

    with serve_tcp_device(read_wsg, build_reply) as (port, _), pytest.raises(DeviceError, match="WSG"):
        open_gripper(build_config("gripper", port=port))


@contextmanager
def open_mock_wsg(grip_state=0, width_mm=35.0):
    """Yield the driver of a homed WSG whose system state has no fault bit."""
    values = {
        0x53: struct.pack("<8f", 68, 5, 400, 100, 5000, 5, 50, 50),
        0x40: struct.pack("<I", 1),
        0x41: bytes([grip_state]),
        0x43: struct.pack("<f", width_mm),
    }

    def build_reply(request):
        return build_wsg_frame(request[3], bytes(2) + values.get(request[3], b""))

    with (
        serve_tcp_device(read_wsg, build_reply) as (port, _),
        closing(open_gripper(build_config("gripper", port=port))) as wsg,
    ):
        yield wsg


def test_wsg_in_grip_state_error_is_not_ready():
    with open_mock_wsg(grip_state=7) as wsg:
        gripper_state = wsg.read_state()
    assert not gripper_state.is_ready
    assert "grip state 7" in gripper_state.fault


def test_wsg_driver_rejects_a_width_that_is_not_finite():
    with open_mock_wsg(width_mm=np.nan) as wsg, pytest.raises(DeviceError, match="invalid width"):
        wsg.read_state()


@pytest.mark.parametrize("value", [b"\xb2", b"256"])
def test_robotiq_driver_rejects_an_invalid_register_value(value):
    with (
        serve_tcp_device(lambda stream: stream.readline(), lambda line: line[4:-1] + b" " + value) as (
            port,
            _,
        ),
        closing(open_gripper(build_config("gripper", "ur5e", port=port))) as gripper,
        pytest.raises(DeviceError, match="Robotiq answered"),
    ):
        gripper.read_state()


@pytest.mark.parametrize(("encoding", "counts"), [("utf-8", "inf"), ("utf-8", "1e-320"), ("unknown", "1000")])
def test_net_ft_driver_rejects_unusable_settings(udp_socket, encoding, counts):
    settings = (
        f'<?xml version="1.0" encoding="{encoding}"?><netft><cfgcpf>{counts}</cfgcpf><cfgcpt>100</cfgcpt>'
        "<scfgfu>N</scfgfu><scfgtu>Nm</scfgtu></netft>"
    )
    reply = f"HTTP/1.1 200 OK\r\nContent-Length: {len(settings)}\r\n\r\n{settings}".encode()
    with (
        serve_tcp_device(lambda stream: stream.read1(), lambda _: reply) as (http_port, _),
        pytest.raises(DeviceError, match="no usable settings"),
    ):
        open_force_sensor(build_config("force", port=udp_socket.getsockname()[1], http_port=http_port))


def test_mxt_driver_ignores_a_pose_with_an_impossible_angle(udp_socket):
    with closing(open_arm(build_config("arm", port=udp_socket.getsockname()[1]))) as arm:
        for angle_rad, is_accepted in ((3.0, True), (1e30, False)):
            arm.send(None)
            _, address = udp_socket.recvfrom(999)
            reply = struct.pack("<4H6f", 0, 7, 7, 0, 500, 0, 300, angle_rad, 0, 0).ljust(196, b"\0")
            udp_socket.sendto(reply, address)
            assert (arm.receive(30) is not None) == is_accepted


def test_emulated_wsg_needs_homing_and_latches_a_fast_stop(control):
    @contextmanager
    def connect_client():
        address = ("127.0.0.1", control.config.gripper.port)
        with socket.create_connection(address, 30) as connection, connection.makefile("rb") as stream:
            yield lambda request=b"": connection.sendall(request) or read_wsg(stream)

    def get_status(reply):
        return unpack_field(reply, 6, "<H")[0]

    move = build_wsg_frame(0x21, struct.pack("<B2f", 0, 20, 100))
    with connect_client() as send_request:
        assert [
            get_status(send_request(request)) for request in (move, HOME[:-1] + b"\0", build_wsg_frame(0x7F))
        ] == [3, 11, 14]
        assert send_request(HOME) == PENDING
        control.advance(1)
        assert send_request() == SUCCESS
        assert unpack_field(send_request(build_wsg_frame(0x43, bytes(3))), 8, "<f")[0] == pytest.approx(
            68, abs=0.3
        )
        assert send_request(STOP) == build_wsg_frame(0x22, b"\0\0")
    with connect_client() as send_request:
        assert unpack_field(send_request(build_wsg_frame(0x40, bytes(3))), 8, "<I") == (1 << 12 | 1,)
        assert [get_status(send_request(request)) for request in (move, ACKNOWLEDGE, move, move)] == [
            16,
            0,
            26,
            4,
        ]


def test_robotiq_driver_activates_and_scales_requests():
    state = {b"STA": 0, b"FLT": 0, b"PRE": 0, b"OBJ": 3, b"POS": 3}

    def build_reply(request):
        verb, name, *_ = request.split()
        if request == b"SET ACT 1\n":
            state[b"STA"] = 3
        return b"ack" if verb == b"SET" else b"%s %02d\n" % (name, state[name])

    with serve_tcp_device(lambda stream: stream.readline(), build_reply) as (port, requests):
        config = build_config(
            "gripper", "ur5e", kind="robotiq-hand-e", port=port, closed_count=253, speed_m_s=0.15
        )
        with closing(open_gripper(config)) as gripper:
            gripper.prepare_fingers()
            assert gripper.read_state().is_moving
            assert gripper.read_state().width_m == 0.05
            gripper.move_fingers(0.01)
            assert gripper.read_state().is_moving, "OBJ is stale until PRE echoes the request"
            state |= {b"PRE": 203, b"OBJ": 2, b"POS": 128}
            assert (gripper.read_state().is_holding, gripper.read_state().width_m) == (True, 0.025)
    sets = [request for request in requests if request.startswith(b"SET")]
    assert sets == [b"SET ACT 0 ATR 0\n", b"SET ACT 1\n", b"SET POS 203 SPE 255 FOR 0 GTO 1\n"]


def test_net_ft_driver_scales_rotates_and_validates_records(udp_socket):
    class Settings(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == "/netftapi2.xml" else 404)
            self.end_headers()
            units = b"<scfgfu>lbf</scfgfu><scfgtu>lbf-in</scfgtu>"
            self.wfile.write(b"<netft><cfgcpf>1000</cfgcpf><cfgcpt>100</cfgcpt>" + units + b"</netft>")

    with HTTPServer(("127.0.0.1", 0), Settings) as web:
        threading.Thread(target=web.handle_request).start()
        ports = {"port": udp_socket.getsockname()[1], "http_port": web.server_port}
        sensor = open_force_sensor(build_config("force", yaw_deg=90, offset_m=0.1, **ports))
    sensor.start_streaming()
    request, address = udp_socket.recvfrom(99)
    assert request == bytes.fromhex("1234 0002 00000000")

    def read(sample, get_status=0):
        udp_socket.sendto(struct.pack("!3I6i", 1, sample, get_status, 1000, 0, -2000, 0, 0, 100), address)
        return sensor.read_wrench()

    # A pound along the sensor's x is along the flange's y, and 0.1 m out from it.
    assert read(7) == pytest.approx((0, 4.44822, -8.89644, -0.444822, 0, 0.112985), abs=1e-5)
    assert read(7) is None
    assert read(8, 0x80010000) is not None
    with pytest.raises(DeviceError, match="saturated"):
        read(9, 0x80020000)
    sensor.close()
    assert udp_socket.recv(99) == bytes.fromhex("1234 0000 00000000")


def test_emulated_net_ft_streams_tool_weight_and_zeroes(control, udp_socket):
    force = control.config.force
    settings = httpx.get(f"http://127.0.0.1:{force.http_port}/netftapi2.xml", trust_env=False).text
    assert "<cfgcpf>1000000</cfgcpf>" in settings

    def read_records(pitch, *commands):
        control.jog((0.2, 0, 0.25, pitch, 0, 0))
        for command in commands:
            udp_socket.sendto(struct.pack("!HHI", 0x1234, command, 2), ("127.0.0.1", force.port))
            control.truth()
        control.advance(0.02)
        return np.array([struct.unpack("!3I6i", udp_socket.recv(99)) for _ in range(2)])

    down, level = read_records(0, 2), read_records(np.pi / 2, 2)
    assert (down[:, 0].tolist(), np.diff(down[:, 1]), down[:, 2].tolist()) == ([1, 2], [1], [0, 0])
    assert (down[0, 5] - level[0, 5]) / 1e6 == pytest.approx(0.7 * 9.81, abs=0.3)
    assert np.abs(read_records(np.pi / 2, 0x42, 2)[:, 3:6]).max() < 0.3e6
