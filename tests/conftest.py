import asyncio
import os
import signal
import threading
from pathlib import Path

import pytest
from hypothesis import settings

# Before anything can import an EPICS client or server.
os.environ.update(
    EPICS_CA_ADDR_LIST="127.0.0.1",
    EPICS_CAS_INTF_ADDR_LIST="127.0.0.1",
    EPICS_CAS_BEACON_ADDR_LIST="127.0.0.1",
    EPICS_CA_AUTO_ADDR_LIST="NO",
    EPICS_CAS_AUTO_BEACON_ADDR_LIST="NO",
)

# Tests send Ctrl-C to their children, which would ignore it if the tests were started in the background.
if threading.current_thread() is threading.main_thread():
    signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real diagrams, patterns and tables."""
    if "PHASESCOUT_DATA" not in os.environ:
        pytest.skip("PHASESCOUT_DATA does not name the folder of real data")
    return Path(os.environ["PHASESCOUT_DATA"]).resolve()


@pytest.fixture
def engine():
    """A RunEngine that leaves signals alone."""
    from bluesky import RunEngine
    from bluesky.utils import DuringTask

    loop = asyncio.new_event_loop()
    engine = RunEngine(loop=loop, context_managers=[], during_task=DuringTask(), call_returns_result=True)
    yield engine
    if engine.state == "paused":
        engine.halt()
    loop.call_soon_threadsafe(loop.stop)
    engine._th.join()
    loop.close()


def _failing_if_skipped(report):
    # Nothing may require a GPU, so that is the one thing that may be missing.
    if report.skipped and os.environ.get("PHASESCOUT_NO_SKIPS") and "no CUDA device" not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"skipped where everything should be installed: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _failing_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _failing_if_skipped((yield))
