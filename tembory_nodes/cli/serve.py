"""`tembory serve`"""

from contextlib import suppress
from importlib.util import find_spec
from typing import Annotated

import typer

from tembory_nodes.cli.options import command_group
from tembory_nodes.cli.output import plain, stderr
from tembory_nodes.contract.errors import missing_extra
from tembory_nodes.contract.settings import Settings, pinned_config
from tembory_nodes.providers.presets import Preset, PresetSettings, endpoint_of, find_preset
from tembory_nodes.store.postgres.keys import Keys
from tembory_nodes.telemetry.export import exporting

_MOST_WORKERS = 256

app = command_group()


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="Use 0.0.0.0 to accept other machines.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 takes a free one.")] = 8765,
    upstream: Annotated[
        str | None,
        typer.Option(metavar="URL", help="An OpenAI-compatible API, or the first preset's address."),
    ] = None,
    preset: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="A preset behind the proxy, if not 'default'. Repeat it for several."
        ),
    ] = None,
    workers: Annotated[
        int, typer.Option(min=1, max=_MOST_WORKERS, metavar="N", help="Processes that serve requests.")
    ] = 1,
) -> None:
    """Start the gateway: HTTP API, model proxy and inspector."""
    if not all(map(find_spec, ("aiohttp_socks", "fastapi", "uvicorn", "python_multipart"))):
        raise missing_extra("gateway", "`tembory serve`")
    # `exporting` comes before the imports, because it checks variables on which FastAPI's import would fail.
    with pinned_config() as config_file, exporting():
        settings, presets = Settings.load(), _presets(upstream, preset or [])
        from tembory_nodes.gateway.app import create_app, ease_garbage_collection, listen, server_for, url_of
        from tembory_nodes.gateway.workers import run_workers

        gateway = create_app(settings, presets)  # A wrong setting fails here, and not in every worker.
        with listen(host, port) as listener, suppress(KeyboardInterrupt):
            _announce(url_of(listener), Keys(settings), presets, workers)
            if workers == 1:
                ease_garbage_collection()
                server_for(gateway).run([listener])
            else:
                run_workers(workers, listener, settings, presets, config_file)


def _presets(url: str | None, names: list[str]) -> dict[str, Preset]:
    presets = {name: find_preset(name) for name in names}
    if url:
        fields = presets[names[0]].model_dump() if names else {"provider": "openai-compatible"}
        presets[names[0] if names else "default"] = Preset.parse(fields | {"base_url": url}, "--upstream")
    if not presets and (default := PresetSettings.load().presets.get("default")):
        return {"default": default}
    return presets


def _announce(url: str, keys: Keys, presets: dict[str, Preset], workers: int) -> None:
    database = keys.database
    has_keys = any(key.revoked_at is None for key in keys.all())
    # A query string may hold the provider's key.
    addresses = [endpoint_of(one).url("").partition("?")[0].rstrip("/") for one in presets.values()]
    proxy = f"{url}/v1 -> {', '.join(addresses)}" if presets else None
    lines = {
        "Database": f"embedded, in {database.embedded.home}" if database.embedded else database.address,
        "API": f"{url}/api",
        "Inspector": f"{url}/inspector",
        "Proxy": proxy or "off; turn it on with --upstream URL or --preset NAME",
    }
    if workers > 1:
        lines["Workers"] = f"{workers}, each with up to {database.settings.pool_size} database connections"
    for name, value in lines.items():
        stderr.print(plain(f"{name:<11}", "bold") + plain(value))
    if not has_keys:
        stderr.print("There is no key yet. Make one with `tembory keys create`.")
