"""Takes a file apart and puts one together from docs/format.md alone, without Fusee."""

import json
import struct

import xxhash

_OPENING = b'{"__metadata__":{"checksum":"'


def split(content):
    (length,) = struct.unpack_from("<Q", content)
    return json.loads(content[8 : 8 + length]), content[8 + length :]


def join(header, data):
    text = json.dumps(header, separators=(",", ":")).encode()
    covered = text[len(_OPENING) + 16 :] + b" " * (-(8 + len(text)) % 64)
    length = len(_OPENING) + 16 + len(covered)
    covered += data
    blocks = (covered[at : at + 2**20] for at in range(0, len(covered), 2**20))
    hashes = b"".join(struct.pack("<Q", xxhash.xxh64_intdigest(block)) for block in blocks)
    return struct.pack("<Q", length) + _OPENING + xxhash.xxh64_hexdigest(hashes).encode() + covered


def with_program(content, change):
    """A file with a valid checksum, whose program `change` has edited."""
    header, data = split(content)
    program = json.loads(header["__metadata__"]["program"])
    change(program)
    header["__metadata__"]["program"] = json.dumps(program)
    return join(header, data)
