"""A real gateway on loopback, in a thread of the test's process."""

import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass

import httpx

from tembory_nodes.contract.settings import Settings
from tembory_nodes.gateway.app import create_app, listen, server_for, url_of
from tembory_nodes.providers.presets import Preset
from tembory_nodes.store.postgres.keys import Keys


@dataclass
class Gateway:
    url: str
    keys: Keys

    def http(self, key=None):
        headers = {"authorization": f"Bearer {key}"} if key else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False, verify=False)


@contextmanager
def serving(database_url, upstream=None, port=0, **settings):
    settings = Settings.load(url=database_url, **settings)
    server = server_for(create_app(settings, upstream))
    with listen("127.0.0.1", port) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        gateway = Gateway(url_of(listener), Keys(settings))
        thread.start()
        try:
            with gateway.http() as http:
                http.get("/health").raise_for_status()
            yield gateway
        finally:
            server.should_exit = True
            thread.join()


def every_api(model):
    """Presets for a gateway that reaches this scripted model in each dialect."""
    return {name: Preset.parse(model.preset(name)) for name in ("openai-compatible", "anthropic", "gemini")}


def signed_in(http, key):
    """Sign in to the inspector, and return the token that its forms carry."""
    page = http.post("/inspector/sign-in", data={"key": key}, follow_redirects=True).raise_for_status()
    return re.search('name="token" value="(.+?)"', page.text)[1]
