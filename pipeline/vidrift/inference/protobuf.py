"""Reads and writes the fields of serialized protobuf messages, without a schema or a copy.

The onnx package would parse and copy all weights, and takes longer to import than a prediction.
"""

from collections.abc import Iterator

VARINT, LENGTH_DELIMITED = 0, 2
FIXED_SIZES = {1: 8, 5: 4}  # in bytes, by wire type
MAX_VARINT_BYTES = 10


def iter_fields(message: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
    """Yield each field's number, its payload, and its complete encoding.

    Raises:
        ValueError: If `message` is malformed or truncated.
    """
    start = 0
    while start < len(message):
        key, payload_start = _read_varint(message, start)
        number, wire_type = divmod(key, 8)
        if not number or wire_type not in (VARINT, LENGTH_DELIMITED, *FIXED_SIZES):
            raise ValueError(f"invalid protobuf key at byte {start}")
        if wire_type == VARINT:
            _, stop = _read_varint(message, payload_start)
        elif wire_type == LENGTH_DELIMITED:
            size, payload_start = _read_varint(message, payload_start)
            stop = payload_start + size
        else:
            stop = payload_start + FIXED_SIZES[wire_type]
        if stop > len(message):
            raise ValueError(f"truncated protobuf field at byte {start}")
        yield number, message[payload_start:stop], message[start:stop]
        start = stop


def get_payloads(message: memoryview, field_number: int) -> list[memoryview]:
    return [payload for number, payload, _ in iter_fields(message) if number == field_number]


def encode_field(number: int, *parts: bytes | memoryview) -> list[bytes | memoryview]:
    """Return the parts of a length-delimited field whose payload is the concatenated `parts`."""
    key = _encode_varint(8 * number + LENGTH_DELIMITED)
    return [key, _encode_varint(sum(map(len, parts))), *parts]


def _read_varint(message: memoryview, start: int) -> tuple[int, int]:
    """Return the value, and the offset after it."""
    value = 0
    for index, byte in enumerate(message[start : start + MAX_VARINT_BYTES]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise ValueError(f"invalid protobuf varint at byte {start}")


def _encode_varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
