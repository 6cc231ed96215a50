from hypothesis import given
from hypothesis import strategies as st

from vidrift.video.packet_index import iter_nal_units


@given(st.lists(st.lists(st.integers(2, 255), min_size=1).map(bytes)), st.sampled_from([0, 2, 4]))
def test_nal_units_are_parsed_with_start_codes_or_length_prefixes(units, length_size):
    prefixes = [len(unit).to_bytes(length_size) if length_size else b"\0\0\1" for unit in units]
    data = b"".join(map(bytes.__add__, prefixes, units))
    assert [bytes(unit) for unit in iter_nal_units(memoryview(data), length_size)] == units
