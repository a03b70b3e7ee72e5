"""Generated requests, valid or not, get no 5xx and only responses that the OpenAPI document describes."""

import os
import subprocess

from tests.support.paths import SCRIPTS

CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
)


def test_responses_conform_to_the_openapi_document(start_server, database_url, tmp_path):
    server = start_server("--database-url", database_url, "--workers", "1", env={"UPEND_MAX_QUEUED": 50})
    box = server.add_object()
    evaluation = server.run_evaluation([box], 2, policies=["scripted", "unitary"])
    existing_ids = {
        "object_id": box["id"],
        "trial_id": server.run_trial(box)["id"],
        "evaluation_id": evaluation["id"],
        "a": f"{evaluation['id']}:scripted",
        "b": f"{evaluation['id']}:unitary",
    }
    # Half of the ids exist, so that successful responses are checked as well as rejections.
    config = "".join(f'[dictionaries.{name}]\nvalues = ["{value}"]\n' for name, value in existing_ids.items())
    config += "[parameters]\n"
    config += "".join(f'{name} = {{ dictionary = "{name}", probability = 0.5 }}\n' for name in existing_ids)
    (tmp_path / "schemathesis.toml").write_text(config)
    example_count = os.environ.get("UPEND_TEST_EXAMPLES")
    command = [
        SCRIPTS / "schemathesis",
        *("run", str(server.base_url.join("/openapi.json")), "--checks", ",".join(CHECKS)),
        *("--seed", "1", "--max-examples", example_count or "8", "--generation-database", "none"),
        *("--phases", "examples,coverage,fuzzing,stateful" if example_count else "fuzzing"),
        *("--request-timeout", "300", "--suppress-health-check", "all", "--no-shrink"),
    ]
    result = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"no_proxy": "*"}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    print(result.stdout)


def test_nul_in_a_path_or_query_is_rejected_on_either_database(each_server):
    for path in ("/v1/trials/a%00", "/v1/objects/%00", "/v1/evaluations/%00"):
        assert each_server.get(path).status_code == 404
    for query in ("/v1/trials?policy=%00", "/v1/comparisons?a=%00:x&b=%00:y"):
        assert each_server.get(query).status_code == 422
