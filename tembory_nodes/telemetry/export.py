"""Sets up OpenTelemetry's SDK for a process of our own, from the standard `OTEL_*` variables."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from uuid import uuid4

from tembory_nodes.contract.errors import InvalidInput, missing_extra
from tembory_nodes.telemetry.spans import api, ignoring_errors, is_on

_SIGNALS = ("TRACES", "METRICS")
FLUSH_SECONDS = 3.0


@contextmanager
def exporting() -> Iterator[None]:
    """Export telemetry during the block, and flush it at the end. A provider that is already set up is kept."""
    _check_propagators()
    if not is_on() and _is_asked_for():
        _configure()
    if not is_on():
        yield
        return

    def terminate(number: int, frame: object) -> None:
        """uvicorn raises the signal again once it has stopped, and that ends the process with no exit hooks."""
        flush()
        signal.signal(number, before)
        signal.raise_signal(number)

    before = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
        flush()


def start_in_worker() -> None:
    """Start exporting in one of several worker processes, which must call `flush` before it ends."""
    if not is_on() and _is_asked_for():
        # A collector would take the counters of processes with the same id for one that jumps back and forth.
        attributes = [_variable("RESOURCE_ATTRIBUTES"), f"service.instance.id={uuid4()}"]
        os.environ["OTEL_RESOURCE_ATTRIBUTES"] = ",".join(filter(None, attributes))
        _configure()


def flush() -> None:
    """It uses threads that can be left behind, because exporters ignore the timeout of a flush."""
    if not is_on():
        return
    ends_at = time.monotonic() + FLUSH_SECONDS
    threads = [threading.Thread(target=ignoring_errors()(one), daemon=True) for one in api().last_flushes()]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, ends_at - time.monotonic()))


def _check_propagators() -> None:
    """Report a wrong OTEL_PROPAGATORS clearly. Importing FastAPI would fail on it, even if nothing is exported."""
    if _variable("PROPAGATORS"):
        try:
            with suppress(ImportError):
                import_module("opentelemetry.propagate")
        except ValueError as error:
            raise InvalidInput(
                f"OpenTelemetry could not be set up: {error} Check OTEL_PROPAGATORS, or install its package."
            ) from None


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip()


def _exporter(kind: str) -> str:
    """An endpoint implies OTLP. With no variable at all, nothing is sent to the default address."""
    has_endpoint = _variable("EXPORTER_OTLP_ENDPOINT") or _variable(f"EXPORTER_OTLP_{kind}_ENDPOINT")
    return _variable(f"{kind}_EXPORTER") or ("otlp" if has_endpoint else "none")


def _is_asked_for() -> bool:
    has_exporter = any(_exporter(kind).lower() != "none" for kind in _SIGNALS)
    return (has_exporter or bool(_variable("CONFIG_FILE"))) and _variable("SDK_DISABLED").lower() != "true"


def _configure() -> None:
    try:
        # Despite its name, this is what the SDK offers to distributions, and what opentelemetry-instrument runs.
        from opentelemetry.sdk._configuration import _OTelSDKConfigurator
    except ImportError:
        raise missing_extra("gateway", "Exporting telemetry") from None
    os.environ.update({f"OTEL_{kind}_EXPORTER": _exporter(kind) for kind in _SIGNALS})
    os.environ["OTEL_EXPORTER_OTLP_PROTOCOL"] = _variable("EXPORTER_OTLP_PROTOCOL") or "http/protobuf"
    if not _variable("SERVICE_NAME") and "service.name" not in _variable("RESOURCE_ATTRIBUTES"):
        os.environ["OTEL_SERVICE_NAME"] = "tembory"
    try:
        _OTelSDKConfigurator().configure()  # type: ignore[no-untyped-call]
    except (RuntimeError, ValueError, ImportError) as error:
        if "otlp_proto_http" in str(error):
            raise missing_extra("gateway", "Exporting telemetry") from None
        remedy = (
            "Run: pip install opentelemetry-exporter-otlp-proto-grpc"
            if "otlp_proto_grpc" in str(error)
            else "Check the OTEL_* variables, and install the exporter that they name."
        )
        raise InvalidInput(f"OpenTelemetry could not be set up: {str(error).rstrip('.')}. {remedy}") from None
