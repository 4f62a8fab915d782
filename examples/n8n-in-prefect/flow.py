"""An exported n8n agent runs as a Prefect task, is killed after its booking, and books once.

Run it with: TEMBORY_URL=embedded python examples/n8n-in-prefect/flow.py
"""

import os
import signal
import threading
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from uuid import uuid4

import dask
from distributed import LocalCluster
from prefect import flow
from prefect.settings import PREFECT_API_URL
from prefect.testing.utilities import prefect_test_harness
from prefect_dask import DaskTaskRunner

from tembory_nodes import Execution
from tembory_nodes.engines.n8n import n8n_agent
from tembory_nodes.engines.prefect import node_task
from tembory_nodes.testing import Call, ScriptedModel


def answer(text, model_url, workshop_url, workers):
    agent = node_task(
        n8n_agent(Path(__file__).with_name("workflow.json"), "AI Agent"),
        credentials={"OpenAI account": {"apiKey": "not-needed-here", "url": model_url}},
        retries=2,
    )

    @flow(task_runner=DaskTaskRunner(address=workers))
    def bookings():
        message = {"sessionId": uuid4().hex, "chatInput": text}
        return agent.submit([message], Execution(variables={"workshop": workshop_url})).result()

    return bookings()["default"][0]["json"]


# The rest stands in for the workshop, the model and a crash.


class Workshop(BaseHTTPRequestHandler):
    def do_POST(self):
        print("The workshop books", self.rfile.read(int(self.headers["content-length"])).decode())
        self.send_response(201)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(b'{"reference": "B-7"}')

    def log_message(self, *arguments): ...


def model_that_kills(victims):
    """A model that books in every attempt, as a real one would after losing the first attempt's messages."""

    def reply(request):
        if request.messages[-1].get("role") == "user":
            return Call("Book_Appointment", {"time": "09:30"})
        while victims:
            print("Killing the worker before it can answer")
            os.kill(victims.pop(), signal.SIGKILL)
        return "You are booked for 09:30, under B-7."

    return ScriptedModel(reply)


if __name__ == "__main__":
    with (
        # Without a server to share, the worker would start one of its own, and leave it behind when it is killed.
        nullcontext() if PREFECT_API_URL.value() else prefect_test_harness(server_startup_timeout=180),
        dask.config.set({"distributed.worker.profile.enabled": False}),  # It can freeze Python 3.11.7.
        # By default, Dask gives up for good on a worker that takes 15 s to restart.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "5m"}),
        LocalCluster(
            n_workers=1, host="127.0.0.1", dashboard_address=None, worker_dashboard_address="127.0.0.1:0"
        ) as cluster,
        model_that_kills([worker.pid for worker in cluster.workers.values()]) as model,
        HTTPServer(("127.0.0.1", 0), Workshop) as workshop,
    ):
        threading.Thread(target=workshop.serve_forever, daemon=True).start()
        workshop_url = f"http://127.0.0.1:{workshop.server_port}"
        print(answer("Book 09:30", model.url, workshop_url, cluster.scheduler_address))
        workshop.shutdown()
