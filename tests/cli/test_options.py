from hypothesis import given
from hypothesis import strategies as st

from vidrift.cli.options import parse_settings

VALUES = st.integers() | st.floats(allow_nan=False) | st.booleans() | st.none() | st.just("relu")


@given(st.lists(VALUES, min_size=1, max_size=4))
def test_settings_round_trip_through_their_text(values):
    parsed = parse_settings([f" key = {','.join(map(str, values))}", "interval=0.5:1"])
    assert parsed == {"key": values if len(values) > 1 else values[0], "interval": (0.5, 1)}
