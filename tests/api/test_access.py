"""Origin checks, body limits, keys and sessions."""

import re
import socket

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

OPERATOR_HEADERS = {"Authorization": "Bearer sesame"}


def test_every_route_rejects_an_unknown_query_parameter(server, assert_rejected):
    paths = server.request_json("GET", "/openapi.json")["paths"]
    assert len(paths) > 10
    del paths["/v1/cells/{name}/stop"]  # It ignores its query, so that no mistake can prevent a stop.
    for path, methods in paths.items():
        for method in methods:
            url = re.sub(r"{\w+}", "x", path) + "?colour=red"
            assert_rejected(422, "invalid_request", "colour: unknown query parameter", method, url)


def test_framework_errors_are_problem_documents(assert_rejected):
    json_headers = {"Content-Type": "application/json"}
    assert_rejected(404, "route_not_found", "/v1/robots", "GET", "/v1/robots")
    assert_rejected(405, "method_not_allowed", "PUT", "PUT", "/v1/skills")
    assert_rejected(
        422, "invalid_request", "not valid JSON", "POST", "/v1/trials", content="{", headers=json_headers
    )
    assert_rejected(422, "invalid_request", "application/json", "POST", "/v1/trials", data={"object_id": "x"})
    assert_rejected(422, "invalid_request", "wait", "GET", "/v1/trials/x?wait=1e6")
    assert_rejected(422, "invalid_request", "limit", "GET", "/v1/trials?limit=0")
    form_headers = {"Content-Type": "multipart/form-data"}
    assert_rejected(
        400, "malformed_request", "boundary", "POST", "/v1/features", content="x", headers=form_headers
    )


def test_oversized_upload_is_rejected_before_its_body_is_sent(server):
    with socket.create_connection((server.base_url.host, server.base_url.port), timeout=60) as connection:
        connection.sendall(
            b"POST /v1/features HTTP/1.1\r\nHost: localhost\r\nContent-Length: 70000000\r\n"
            b"Content-Type: multipart/form-data; boundary=x\r\n\r\n"
        )
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_oversized_chunked_body_is_rejected(assert_rejected):
    request = {"content": iter([b" " * 2**16] * 20), "headers": {"Content-Type": "application/json"}}
    assert_rejected(413, "body_too_large", "1 MB", "POST", "/v1/trials", **request)


@pytest.mark.parametrize("origin", ["https://example.org", "null", "http://127.0.0.1:1"])
def test_foreign_origin_is_rejected(box, assert_rejected, origin):
    request = {"json": {"object_id": box["id"]}, "headers": {"Origin": origin}}
    assert_rejected(403, "foreign_origin", origin, "POST", "/v1/trials", **request)


def test_foreign_origin_cannot_open_a_stream(server, open_stream):
    with pytest.raises(InvalidStatus, match="403"), open_stream(server, "x", origin="https://example.org"):
        pass


def test_own_origin_is_accepted(server):
    assert server.get("/v1/skills", headers={"Origin": str(server.base_url).rstrip("/")}).is_success


@pytest.mark.parametrize("host", ["example.org", "127.0.0.1.example.org", "["])
def test_unknown_host_header_is_rejected(assert_rejected, host):
    assert_rejected(400, "unknown_host", host, "GET", "/v1/trials", headers={"Host": host})


def test_cross_site_page_may_link_but_not_embed(server, box, assert_rejected):
    path = f"/v1/objects/{box['id']}/preview.png"
    for site, destination in (("cross-site", "image"), ("same-site", "script"), ("cross-site", "iframe")):
        headers = {"Sec-Fetch-Site": site, "Sec-Fetch-Dest": destination}
        assert_rejected(403, "foreign_origin", "embed", "GET", path, headers=headers)
    assert server.get(path, headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}).is_success


@pytest.fixture(scope="module")
def shared_keyed_server(run_server, tmp_path_factory):
    keys = {"UPEND_API_KEY": "sesame\r", "UPEND_VIEWER_KEY": "peephole", "UPEND_ALLOWED_HOSTS": "upend.test"}
    with run_server(tmp_path_factory.mktemp("locked"), env=keys) as server:
        yield server


@pytest.fixture
def keyed_server(shared_keyed_server):
    shared_keyed_server.cookies.clear()
    return shared_keyed_server


def list_protected_routes(server):
    for path, methods in server.request_json("GET", "/openapi.json", headers=OPERATOR_HEADERS)[
        "paths"
    ].items():
        if path not in ("/healthz", "/v1/session"):
            yield from ((method.upper(), re.sub(r"{\w+}", "x", path)) for method in methods)


def test_every_route_but_health_requires_the_key(keyed_server, open_stream):
    assert keyed_server.get("/healthz").is_success
    for invalid_headers in ({}, {"Authorization": "Bearer sesam"}, {"Authorization": "Basic sesame"}):
        for method, path in (
            *list_protected_routes(keyed_server),
            ("GET", "/openapi.json"),
            ("GET", "/v1/session"),
        ):
            response = keyed_server.request(method, path, headers=invalid_headers)
            assert (response.status_code, response.json()["code"]) == (401, "unauthorized")
    assert keyed_server.get("/v1/skills", headers=OPERATOR_HEADERS | {"Host": "upend.test"}).is_success
    assert keyed_server.get("/v1/skills", headers={"Authorization": "Api-Key sesame"}).is_success
    for headers, status in (({}, "401"), (OPERATOR_HEADERS, "404")):
        with (
            pytest.raises(InvalidStatus, match=status),
            open_stream(keyed_server, "x", additional_headers=headers),
        ):
            pass


def test_viewer_key_is_read_only(keyed_server, open_stream):
    viewer_headers = {"Authorization": "Bearer peephole"}
    for method, path in list_protected_routes(keyed_server):
        response = keyed_server.request(method, path, headers=viewer_headers)
        if method == "GET":
            assert response.status_code not in (401, 403)
        else:
            assert (response.status_code, response.json()["code"]) == (403, "read_only")
    with (
        pytest.raises(InvalidStatus, match="404"),
        open_stream(keyed_server, "x", additional_headers=viewer_headers),
    ):
        pass
    with pytest.raises(InvalidStatus, match="403"):
        connect(
            f"ws://{keyed_server.base_url.netloc.decode()}/v1/policy",
            proxy=None,
            additional_headers=viewer_headers,
        )


@pytest.mark.parametrize(("key", "role"), [("sesame", "operator"), ("peephole", "viewer")])
def test_session_cookie_is_valid_until_sign_out(keyed_server, open_stream, key, role):
    response = keyed_server.post("/v1/session", json={"key": key})
    assert (
        response.json()
        == keyed_server.request_json("GET", "/v1/session")
        == {"key_required": True, "role": role}
    )
    cookie, *attributes = response.headers["set-cookie"].split("; ")
    assert {"HttpOnly", "SameSite=strict"} <= set(attributes)
    assert key not in cookie
    with (
        pytest.raises(InvalidStatus, match="404"),
        open_stream(keyed_server, "x", additional_headers={"Cookie": cookie}),
    ):
        pass
    assert keyed_server.delete("/v1/session").status_code == 204
    assert not keyed_server.cookies
    assert keyed_server.get("/v1/session", headers={"Cookie": cookie}).status_code == 401


@pytest.mark.parametrize("key", ["sesam", "peephol"])
def test_wrong_key_gets_no_cookie(keyed_server, key):
    response = keyed_server.post("/v1/session", json={"key": key})
    assert (response.status_code, response.json()["code"]) == (401, "unauthorized")
    assert not keyed_server.cookies


def test_every_caller_is_an_operator_without_a_key(server):
    assert server.request_json("GET", "/v1/session") == {"key_required": False, "role": "operator"}
