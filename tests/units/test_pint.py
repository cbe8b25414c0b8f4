"""Where pint's own habits would give a wrong result."""

import pint
import pytest

from symprop import uncertain


@pytest.mark.parametrize("text", ["100(1) gauss", "100(1) G", "0.100(1) kG"])
def test_gauss_converts_to_tesla(text):
    assert uncertain(text).to("T").value == pytest.approx(0.01)


def test_a_quantity_defers_to_an_estimate_before_any_unit_was_read(monkeypatch):
    monkeypatch.delitem(pint.compat.upcast_type_map, "symprop.results.estimate.Estimate", False)
    assert (pint.Quantity(2, "cm") * uncertain(3, 0.1)).to("cm").std == pytest.approx(0.2)
