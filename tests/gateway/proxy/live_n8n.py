"""A real n8n on loopback, with its own folder and nothing that calls out."""

import os
import shlex
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import httpx

from tests.support import eventually

TURNED_OFF = [
    "N8N_AGENTS_TRACING_ENABLED",
    "N8N_AI_GATEWAY_ENABLED",
    "N8N_COMMUNITY_PACKAGES_ENABLED",
    "N8N_DIAGNOSTICS_ENABLED",
    "N8N_DYNAMIC_BANNERS_ENABLED",
    "N8N_HIRING_BANNER_ENABLED",
    "N8N_INSTANCE_AI_BROWSER_USE_ENABLED",
    "N8N_LICENSE_AUTO_RENEW_ENABLED",
    "N8N_LICENSE_DETACH_FLOATING_ON_SHUTDOWN",
    "N8N_MCP_BUILDER_ENABLED",
    "N8N_MCP_COMMUNITY_NODE_DISCOVERY_ENABLED",
    "N8N_PERSONALIZATION_ENABLED",
    "N8N_PYTHON_ENABLED",
    "N8N_SECURE_COOKIE",
    "N8N_TEMPLATES_ENABLED",
    "N8N_UNVERIFIED_PACKAGES_ENABLED",
    "N8N_VERIFIED_PACKAGES_ENABLED",
    "N8N_VERSION_NOTIFICATIONS_ENABLED",
    "N8N_VERSION_NOTIFICATIONS_WHATS_NEW_ENABLED",
]
UNUSED_MODULES = (
    "agents,chat-hub,community-packages,external-secrets,insights,instance-ai,ldap,log-streaming,"
    "mcp-registry,otel,quick-connect,source-control,sso-oidc,sso-saml,workflow-builder"
)
ADDRESSES = [
    "N8N_ENGINE_HOST",
    "N8N_HOST",
    "N8N_LISTEN_ADDRESS",
    "N8N_RUNNERS_BROKER_LISTEN_ADDRESS",
    "N8N_WORKER_SERVER_ADDRESS",
]
OWNER = {"email": "owner@example.com", "firstName": "Test", "lastName": "Owner", "password": "Only-a-test-1"}


class N8n:
    def __init__(self, http, run_command):
        self.run_command = run_command
        self.http = http
        self.url = str(http.base_url)
        self.editor("POST", "owner/setup", OWNER)
        scopes = self.editor("GET", "api-keys/scopes")
        key = self.editor("POST", "api-keys", {"label": "tests", "expiresAt": None, "scopes": scopes})
        self.api_key = key["rawApiKey"]

    def editor(self, method, path, body=None):
        response = self.http.request(method, f"/rest/{path}", json=body)
        assert response.is_success, response.text
        return response.json()["data"]

    def api(self, method, path, body=None):
        response = self.http.request(
            method, f"/api/v1/{path}", json=body, headers={"x-n8n-api-key": self.api_key}
        )
        assert response.is_success, response.text
        return response.json()

    def publish(self, workflow):
        fields = {name: value for name, value in workflow.items() if name != "id"}  # The API picks its own.
        created = self.api("POST", "workflows", fields)["id"]
        self.api("POST", f"workflows/{created}/activate", {})
        return created

    def trigger(self, path, body):
        def registered():
            response = httpx.post(f"{self.url}/webhook/{path}", json=body, timeout=120, trust_env=False)
            return "is not registered" not in response.text and response

        return eventually(registered, 60)

    def executions(self, workflow_id, count):
        """Oldest first, once that many have ended."""

        def ended():
            found = self.api("GET", f"executions?workflowId={workflow_id}&includeData=true")["data"]
            return sum(bool(execution["stoppedAt"]) for execution in found) >= count and found[::-1]

        return eventually(ended, 60)


def free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


@contextmanager
def running(command, folder):
    port, broker_port = free_ports(2)
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "N8N_USER_FOLDER": str(folder),
        "N8N_PORT": str(port),
        "N8N_RUNNERS_BROKER_PORT": str(broker_port),
        "N8N_DISABLED_MODULES": UNUSED_MODULES,
        **dict.fromkeys(TURNED_OFF, "false"),
        **dict.fromkeys(ADDRESSES, "127.0.0.1"),
    }
    log = folder / "n8n.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [*shlex.split(command), "start"],
            env=environment,
            cwd=folder,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

    def run_command(*arguments):
        subprocess.run([*shlex.split(command), *arguments], env=environment, check=True, timeout=300)

    def started():
        assert process.poll() is None, log.read_text()
        return "Editor is now accessible" in log.read_text()

    try:
        eventually(started, 400)
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as http:
            yield N8n(http, run_command)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
