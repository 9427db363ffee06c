import os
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

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real diagrams, patterns and tables."""
    if "PHASESCOUT_DATA" not in os.environ:
        pytest.skip("PHASESCOUT_DATA does not name the folder of real data")
    return Path(os.environ["PHASESCOUT_DATA"]).resolve()
