import os
import subprocess
import sys
from pathlib import Path

EXAMPLES = os.environ.get("TEMBORY_TEST_FUZZ_EXAMPLES", "4")
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_schemathesis_finds_no_server_error_and_no_answer_outside_the_schema(gateway, project, tmp_path):
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{gateway.url}/openapi.json"]
    command += ["--header", f"Authorization: Bearer {gateway.keys.create(project, 'operator')}"]
    command += ["--checks", CHECKS, "--phases", "fuzzing", "--max-examples", EXAMPLES, "--seed", "1"]
    command += [
        "--exclude-path-regex",
        "^/api/turns/(open|rewind)$",
    ]  # They wait for turns that it leaves open.
    command += ["--suppress-health-check", "all", "--no-color"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_schema_needs_no_key_and_says_that_the_routes_do(gateway):
    with gateway.http() as http:
        schema = http.get("/openapi.json").json()
    operations = [
        each for path, methods in schema["paths"].items() if "/api/" in path for each in methods.values()
    ]
    assert {str(operation["security"]) for operation in operations} == {"[{'HTTPBearer': []}]"}
