"""Makes the inspector's screenshots, and times its pages, on 1,000 conversations and one of 400 turns.

Run it in a clone, with Chromium installed: python -m docs.images.inspector
"""

import shutil
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from tembory_nodes import Tembory
from tembory_nodes.store.embedded import EmbeddedServer
from tests.gateway import shop
from tests.gateway.serving import serving
from tests.receiver import receiving

HERE = Path(__file__).parent
CHAT, LONG = (f"/conversation?id={id}" for id in (shop.REFUND, shop.LONG))
SHOTS = {
    "inspector": (CHAT, 1280, 990, "light"),
    "inspector-overview": ("", 1280, 940, "light"),
    "inspector-phone": (CHAT, 390, 780, "dark"),
}
TIMED = {
    "Overview": "",
    "50 conversations": "/conversations",
    "Those that need a person": "/conversations?view=needs",
    "Search for an order": "/conversations?search=ORD-17077",
    "Search for a common word": "/conversations?search=helmet",
    "The long conversation": LONG,
    "Search in it": f"{LONG}&find=invoice",
    "Its turn 77": f"{LONG}&turn=77",
    "50 actions": "/actions?view=all",
}


def signed_in(browser, gateway, key, width=1280, height=860, scheme="light"):
    page = browser.new_page(viewport={"width": width, "height": height}, color_scheme=scheme)
    page.request.post(f"{gateway.url}/inspector/sign-in", form={"key": key})
    return page


def print_times(page, gateway, key):
    print("| Page | Server, ms | Loaded in Chromium, ms |\n|---|--:|--:|")
    with gateway.http(key) as http:
        for name, path in TIMED.items():
            served, loaded = [], []
            for _ in range(11):
                began = time.perf_counter()
                http.get(f"/inspector{path}").raise_for_status()
                served.append(1000 * (time.perf_counter() - began))
                page.goto(f"{gateway.url}/inspector{path}")
                loaded.append(page.evaluate("performance.getEntriesByType('navigation')[0].loadEventStart"))
            print(f"| {name} | {statistics.median(served):.0f} | {statistics.median(loaded):.0f} |")


def show(url):
    tembory = Tembory(url, "bike-shop")
    tembory.configure(timezone="Europe/Berlin")
    shop.fill(tembory, conversations=1000, long_turns=400)
    shop.add_open_cases(tembory)
    with receiving() as webhook, serving(url, **webhook.settings) as gateway, sync_playwright() as playwright:
        key = gateway.keys.create(tembory.project, "operator", "Mara")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name, (path, *screen) in SHOTS.items():
            page = signed_in(browser, gateway, key, *screen)
            page.goto(f"{gateway.url}/inspector{path}")
            page.screenshot(path=HERE / f"{name}.png")
        print_times(signed_in(browser, gateway, key), gateway, key)


if __name__ == "__main__":
    with TemporaryDirectory() as home:
        server = EmbeddedServer(Path(home))
        try:
            # A process keeps its connections until it ends, so this one ends before the database does.
            with ProcessPoolExecutor(1) as process:
                process.submit(show, server.start()).result()
        finally:
            server.stop()
