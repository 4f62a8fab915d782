"""Reads the inspector's pages without a browser."""

import html
import re


def words(page):
    """Its text, with each run of space as one."""
    return " ".join(html.unescape(re.sub(r"(?s)<style>.*?</style>|<[^>]*>", " ", page)).split())


def part(page, start, end="</section>"):
    return page.partition(start)[2].partition(end)[0]


def address(page, relation):
    found = re.search(f'rel="{relation}" href="([^"#]+)', page)
    return found and html.unescape(found[1])


def turns_on(page):
    return list(map(int, re.findall(r'aria-label="Turn (\d+)"', page)))


def every_page(http, path):
    while path:
        yield (page := http.get(path).raise_for_status().text)
        path = address(page, "next")


def form_of(page, action):
    """The address and the hidden fields of the first form whose address holds `action`."""
    target, body = re.search(
        f'(?s)method="post"[^>]* action="([^"]*{action}[^"]*)"(.*?)</form>', page
    ).groups()
    fields = re.findall('type="hidden" name="(.*?)" value="(.*?)"', body)
    return html.unescape(target), {name: html.unescape(value) for name, value in fields}


def send(http, page, action, **typed):
    """Send a form of a page that may have been opened long ago."""
    target, fields = form_of(page, action)
    return http.post(target, data=fields | typed)
