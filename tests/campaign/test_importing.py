import pytest

from phasescout.campaign.errors import InputError
from phasescout.campaign.importing import import_object


@pytest.mark.parametrize("slip", ["furnace = Furnace()", "import ophid", "furnace = ("])
def test_a_fault_inside_the_users_module_is_located(tmp_path, monkeypatch, slip):
    (tmp_path / "faulty_beamline.py").write_text(f"import math\n{slip}\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=r"See line 2 of .*faulty_beamline\.py"):
        import_object("faulty_beamline:furnace")


@pytest.mark.parametrize("path", ["nowhere:furnace", "math:furnace", "beamline.py/furnace"])
def test_a_wrong_path_is_answered_with_the_right_form(path):
    with pytest.raises(InputError, match="Write it as"):
        import_object(path)
