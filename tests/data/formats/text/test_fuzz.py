"""The text decoder against a reader made of regular expressions, on sound and damaged lines.

FUZZ_SECONDS makes it run for so long, on new seeds, and not on the usual few.
"""

import csv
import io
import itertools
import math
import os
import random
import re
import time

import numpy as np

from ranking.data.formats.columns.roles import Columns
from ranking.data.formats.columns.spelling import Spelling
from ranking.data.formats.row_check import ANY_COUNT
from ranking.data.formats.text.decoder import TextLayout
from tests.support import logs
from tests.support.tables import bags_of

ODD_CELLS = (
    *("", "NA", "null", "\\N", "true", "False", "yes", "NO", "-1", "-0", "+5", "1.0", ".5", "5."),
    *(
        "1e3",
        "1.5E-3",
        "1e",
        "2.42E+05",
        "1,234",
        "1.234",
        "1 234",
        "12,345,678.5",
        "0,123",
        "1,23",
    ),
    *("00ff00FF", "abcdefg", "\xe9", "a|b", "|", "3|4|", "a b", 'a"b', '""', "x\ny", "x\r\n\ny"),
)
DAMAGE = '01a\t,;|\n\r" .e-\x00\xff'


def any_cell(chance, kind):
    if chance.random() < 0.04:
        return chance.choice(ODD_CELLS)
    digits = chance.randrange(10 ** chance.randint(1, 11))
    number = chance.choice([f"{digits}", f"-{digits}", f"{digits / 10 ** chance.randint(0, 9)}"])
    by_kind = {"label": chance.choice("01"), "dense": number, "hex": f"{digits % 2**32:08x}"}
    return by_kind.get(kind, str(digits))


def any_file(chance, kinds, delimiter):
    rows = [[any_cell(chance, kind) for kind in kinds] for _ in range(chance.randint(1, 60))]
    stream, quoting = io.StringIO(), chance.choice([csv.QUOTE_MINIMAL] * 4 + [csv.QUOTE_ALL])
    end = chance.choice(["\n", "\r\n"])
    csv.writer(stream, delimiter=delimiter, quoting=quoting, lineterminator=end).writerows(rows)
    text = stream.getvalue()
    for _ in range(chance.choice([0, 0, 1, 3, 20])):
        at = chance.randrange(len(text) + 1)
        new = "".join(chance.choices(DAMAGE, k=chance.randint(0, 2)))
        text = text[:at] + new + text[at + chance.choice([0, 1, 1, 9]) :]
    return text + "\n"


def reference_rows(text, delimiter, width):
    """(number of the first line, cells), where a quote holds line breaks only in a sound row."""
    mark, quoted = re.escape(delimiter), '"[^"]*+(?:""[^"]*+)*+"'
    sound = f' *+(?:{quoted}[ \\r]*+|(?!")[^{mark}\\n]*+)'
    sound_row = re.compile(f"(?:{sound}{mark}){{{width - 1}}}{sound}\\n")
    cell = re.compile(f' *+((?:"[^"]*+(?:"[^"{mark}]*+|$))++|[^{mark}]*+){mark}?')
    position = 0
    while position < len(text):
        match = sound_row.match(text, position)
        full = (
            [line.count(delimiter) == width - 1 for line in match[0].split("\n")[:-1]]
            if match
            else []
        )
        if full[1:] and full[0] and np.mean(full[1:]) > 0.5:
            match = None  # rows between two stray quotes
        end = match.end() if match else text.index("\n", position) + 1
        row, cells, at = text[position : end - 1], [], 0
        while True:
            found = cell.match(row, at)
            own, at = found[1].rstrip(" \r"), found.end()
            cells.append(own[1:-1].strip(" ") if re.fullmatch('(?s)".*"', own) else own)
            if found.end(1) == len(row):
                break
        is_blank = "\n" not in row and re.fullmatch(f'[{mark}"\\x01- ]*', row)
        yield text.count("\n", 0, position), cells, is_blank
        position = end


def number_of(cell, group):
    if re.fullmatch(rf"[-+]?(?!0+\D)\d{{1,3}}([ {group}]\d{{3}})+([.eE].*)?", cell):
        cell = (
            re.sub(f"[ {group}](?=\\d{{3}})", "", re.match(r"[^.eE]*", cell)[0])
            + re.search(r"[.eE].*|$", cell)[0]
        )
    return {"true": 1, "false": 0}.get(cell.lower(), logs.parse_number(cell))


def token_of(cell, encoded):
    return logs.parse_token(re.sub('"+', '"', cell.strip(" ")).replace("\r\n", "\n"), encoded)


def reference_row(cells, layout):
    """(label, dense, bags), or None for a bad row."""
    columns, separator = layout.columns, layout.columns.spelling.bag_separator
    if len(cells) != len(columns.names):
        return None
    label = cells[columns.label]
    label = {"yes": 1, "no": 0}.get(label.lower(), number_of(label, ""))
    dense = [number_of(cells[at], layout.group_mark) for at in columns.dense]
    bags = [[cells[at]] for at in columns.sparse]
    if separator:
        bags = [
            [] if token_of(c, False) == -1 else filter(None, c.split(separator)) for (c,) in bags
        ]
    bags = [[token_of(cell, layout.encoded) for cell in bag] for bag in bags]
    is_good = label in (0, 1) and None not in dense and None not in itertools.chain(*bags)
    return (label, dense, bags) if is_good else None


def check(seed):
    chance = random.Random(seed)
    encoded, delimiter = chance.random() < 0.4, chance.choice("\t,;\x01")
    kinds = ["label", "other", *["dense"] * chance.randint(0, 4)]
    kinds += ["id" if encoded else "hex"] * chance.randint(1, 30)
    chance.shuffle(kinds)
    dense, sparse = (
        tuple(at for at, kind in enumerate(kinds) if kind in wanted)
        for wanted in (["dense"], ["id", "hex"])
    )
    spelling = Spelling(bag_separator=chance.choice([None, None, "|"]))
    names, label = tuple(map(str, range(len(kinds)))), kinds.index("label")
    layout = TextLayout(
        Columns(names, label, None, None, dense, sparse, spelling=spelling),
        *(delimiter, ".", 0, 0, encoded, (2**63 - 1,) * len(sparse)),
        group_mark=chance.choice(["", ","]),
        bag_sizes=(ANY_COUNT,) * len(sparse) if spelling.bag_separator else None,
    )
    text = any_file(chance, kinds, delimiter)
    data = text.encode("latin-1")

    good, bad = [], []
    for line, cells, is_blank in reference_rows(text, delimiter, len(kinds)):
        if row := reference_row(cells, layout):
            good.append(row)
        elif not is_blank:
            bad.append(line)
    decoded = layout.decode(np.frombuffer(data, np.uint8))
    assert [fault.record for fault in decoded.faults] == bad
    assert decoded.records == text.count("\n")
    assert decoded.rows.label.tolist() == [row[0] for row in good]
    assert bags_of(decoded.rows) == [row[2] for row in good]
    with np.errstate(over="ignore"):
        numbers = np.array([row[1] for row in good], np.float32).reshape(len(good), len(dense))
    np.testing.assert_array_equal(decoded.rows.dense, numbers)

    # Wherever a block of the scan ends, the rows are the same.
    size = layout.whole_records(data[: chance.randrange(len(data))])
    parts = [
        layout.decode(np.frombuffer(part, np.uint8)) for part in (data[:size], data[size:]) if part
    ]
    assert [bag for part in parts for bag in bags_of(part.rows)] == [row[2] for row in good]
    return len(good), len(bad)


def test_the_decoder_agrees_with_the_reference():
    seconds = float(os.environ.get("FUZZ_SECONDS", 0))
    seeds = itertools.count(time.time_ns()) if seconds else range(400)
    deadline, counts = time.monotonic() + (seconds or math.inf), []
    for seed in itertools.takewhile(lambda _: time.monotonic() < deadline, seeds):
        try:
            counts.append(check(seed))
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    good, bad = np.sum(counts, axis=0)
    print(f"{len(counts):,} files, {good:,} good rows, {bad:,} bad ones")
    assert min(good, bad) > len(counts)
