import pytest
from msgspec.structs import replace

from benchmarks.faults import TRANSPORTS, audit, catalog_disagreements, fault_run


@pytest.mark.parametrize("kind", TRANSPORTS)
def test_nothing_is_lost_doubled_or_moved_wrongly_under_kills_and_message_faults(tmp_path, kind):
    folder, witness = fault_run(tmp_path, kind, kills=4, seed=1)
    state = folder.state()
    assert state.progress.ending == "stopped"
    assert witness.notes("fault")
    assert audit(state, witness) == {"lost": 0, "doubled": 0, "misrecorded": 0, "wrong moves": 0}
    assert catalog_disagreements(folder) == 0

    # The audit does notice.
    first, second, *_ = state.readings.values()
    del state.readings[first.id]
    state.readings["again"] = replace(second, id="again", phase="C")
    witness.note("move", motor="x", to=0.123)
    assert all(audit(state, witness).values())
