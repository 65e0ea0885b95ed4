"""Writes records in every way that protobuf allows, and damages them."""

import struct

from tests.support.example_records import checksum, framed

_NUMBERS = {"bytes": 1, "float": 2, "int64": 3}


class OddWriter:
    """`oddness` is the chance of each unusual but valid choice. With 0 it writes as TensorFlow."""

    def __init__(self, random, oddness, head_bytes=5):
        """`head_bytes` is the most for a tag or a size. Above 5 they are not valid."""
        self._random, self._oddness, self._head_bytes = random, oddness, head_bytes

    def record(self, features, feature_lists=None):
        """From {name: (kind, values)}, and {name: [(kind, values) of each step]}."""
        parts = self._map(1, {name: self._feature(*held) for name, held in features.items()})
        if feature_lists:
            lists = {name: self._steps(steps) for name, steps in feature_lists.items()}
            parts += self._map(2, lists)
        return self._joined(self._shuffled(parts))

    def _map(self, number, values):
        entries = []
        for name, value in self._shuffled(list(values.items())):
            if self._is_odd():  # the last entry of a name counts
                entries.append(self._entry(name, b""))
            entries.append(self._entry(name, value))
        if len(entries) == len(values) and self._is_odd():  # two maps are merged
            return [self._field(number, self._joined(part)) for part in self._halves(entries)]
        return [self._field(number, self._joined(entries))]

    def _entry(self, name, value):
        parts = [self._field(1, name.encode()), self._field(2, value)]
        return self._field(1, b"".join(self._shuffled(parts)))

    def _steps(self, steps):
        return self._joined([self._field(1, self._feature(*step)) for step in steps])

    def _feature(self, kind, values):
        if kind is None:
            return b""
        parts = self._halves(values) if self._is_odd() else [values]
        lists = [self._field(_NUMBERS[kind], self._list(kind, part)) for part in parts]
        if self._is_odd():  # the last kind counts
            lists.insert(0, self._field(_NUMBERS[kind] % 3 + 1, self._field(1, bytes(4))))
        return self._joined(lists)

    def _list(self, kind, values):
        if kind == "bytes":
            return self._joined([self._field(1, value) for value in values])
        is_float = kind == "float"
        items = [struct.pack("<f", v) if is_float else self._varint(v, 10) for v in values]
        if self._is_odd():
            return self._joined([(b"\x0d" if is_float else b"\x08") + item for item in items])
        runs = self._halves(items) if self._is_odd() else [items] * bool(items)
        return self._joined([self._field(1, b"".join(run)) for run in runs])

    def _field(self, number, content):
        most = self._head_bytes
        return self._varint(number << 3 | 2, most) + self._varint(len(content), most) + content

    def _varint(self, value, most_bytes):
        value %= 2**64
        size = max(1, -(-value.bit_length() // 7))
        if self._is_odd():
            size = self._random.randint(size, most_bytes)
        return bytes(value >> 7 * at & 127 | (128 if at < size - 1 else 0) for at in range(size))

    def _joined(self, fields):
        if self._is_odd():
            unknown = (b"\x28\x96\x01", b"\x31" + bytes(8), b"\x3a\x02ab", b"\xfd\x7f" + bytes(4))
            before, after = self._halves(fields)
            fields = [*before, self._random.choice(unknown), *after]
        return b"".join(fields)

    def _halves(self, items):
        at = self._random.randint(0, len(items))
        return items[:at], items[at:]

    def _shuffled(self, items):
        return self._random.sample(items, len(items)) if self._is_odd() else items

    def _is_odd(self):
        return self._random.random() < self._oddness


def mutated(random, content):
    content = bytearray(content)
    for _ in range(random.choice((1, 1, 1, 2, 5))):
        at, size = random.randint(0, len(content)), random.choice((1, 1, 2, 9, 70))
        byte = content[at] if at < len(content) else 0
        match random.randrange(8):
            case 0:
                content[at : at + 1] = [byte ^ 1 << random.randrange(8)]
            case 1:
                content[at : at + 1] = [(byte + random.choice((-1, 1))) % 256]
            case 2:
                content[at : at + 1] = [random.choice((0, 8, 10, 13, 18, 26, 127, 128, 255))]
            case 3:  # the size stays, so that the fields around it still hold
                content[at : at + size] = random.randbytes(len(content[at : at + size]))
            case 4:
                content[at : at + size] = random.choice((b"\x80", b"\xff")) * size
            case 5:
                del content[at : at + size]
            case 6:
                content[at:at] = content[random.randint(0, len(content)) :][:size]
            case 7:
                del content[at:]
    return bytes(content)


def damaged_file(random, payloads):
    """Sound, or with a mutated record under a right checksum, or with damaged framing."""
    payloads, damage = list(payloads), random.random()
    if damage < 0.5:
        at = random.randrange(len(payloads))
        payloads[at] = mutated(random, payloads[at])
    content = framed(*payloads)
    if damage > 0.9:
        return mutated(random, content)
    if damage > 0.85:  # a wrong length under a right checksum
        size = random.choice((0, 1, len(payloads[0]) + 1, 2**26, 2**26 + 1, 2**32, 2**64 - 1))
        length = struct.pack("<Q", size)
        return random.choice((b"", content)) + length + checksum(length) + content[12:]
    return content
