"""The README beside an exported model: how to call it, and its encoding in words."""

import json
from typing import Any

from ranking.scoring.run import TrainedRun

_USAGE = {
    "savedmodel": """\
import tensorflow as tf

model = tf.saved_model.load(folder)
serve = model.signatures["serving_default"]
probability = serve(**{name: tf.constant(x) for name, x in inputs.items()})["probability"]""",
    "onnx": """\
import onnxruntime

session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
(probability,) = session.run(None, inputs)""",
    "torch": """\
import torch

model = torch.export.load(f"{folder}/model.pt2").module()
probability = model(*map(torch.from_numpy, inputs.values()))""",
}
_TRANSFORMS = {
    "none": "x itself",
    "log1p": "ln(1 + max(x, 0))",
    "log_plus_3": "ln(max(x + 3, 1))",
    "signed_log": "sign(x) ln(1 + |x|)",
}
_RULES = {
    "plain": "A number is first spelled plainly, whatever its type: 17.0 as 17, and true as 1.",
    "v1": "Give each sparse cell the type that it had in training: 17 is not the token '17'.",
    "v1_text": "Give each sparse cell as the text that it was in training.",
}
_EXPANSIONS = {
    "hash": "place p holds `uniform(splitmix64(BAG_KEY + f, id), p, rows)`",
    "random": "place p holds `uniform(splitmix64(ROW_KEY + f, row number), p, rows)`",
    "mlperf": "the other places hold row `id` of the feature's bag table. The tables are not "
    "stored, as they can be very large: they are `randint(0, rows, (rows, size - 1))` of one "
    "`numpy.random.RandomState(0)`, feature after feature",
}


def readme_of(run: TrainedRun, description: dict[str, Any], description_file: str) -> str:
    encoding, format = run.encoding, description["format"]
    specs = description["inputs"] | description["outputs"]
    shapes = "".join(
        f"| `{name}` | {spec['dtype']} | [{', '.join(map(str, spec['shape']))}] |\n"
        for name, spec in specs.items()
    )
    by_name = ""
    if names := description["columns"]:
        order = ", ".join(json.dumps(name) for name in (*names["dense"], *names["sparse"]))
        by_name = (
            " Or it is a dict, by the columns' names, in which an absent key is a missing value. "
            f"Their order is:\n\n    {order}"
        )
    steps = "".join(f"- {step}\n" for step in _steps(run, description["encoding"]["bag_features"]))
    return f"""\
# {run.config.model.title} at step {run.checkpoint.step}, as {format}

It gives each row's click probability, for any number of rows. Its tables are stored in \
{description["precision"]}, and it computes in fp32. With this folder on the Python path:

```python
from encode import Encoder

inputs = Encoder(folder).encode(rows)

{_USAGE[format]}
```

A row is {encoding.num_dense} dense cells and then {encoding.num_sparse} sparse ones, \
without a label.{by_name}

| Tensor | Type | Shape |
|---|---|---|
{shapes}
## Encoding

`encode.py` defines it exactly, with the names used here. `{description_file}` has its numbers.
Sparse feature f, from 0, has `rows = vocab_sizes[f]` ids.

{steps}"""


def _steps(run: TrainedRun, bag_features: list[int]) -> list[str]:
    encoding, steps = run.encoding, []
    if encoding.features.num_dense:
        transform = _TRANSFORMS[encoding.dense_transform]
        marked = list(encoding.minus_one_is_missing)
        minus_one = f", as does -1 in the features {marked}" if marked else ""
        steps.append(f"`dense` is {transform}. A missing value counts as 0{minus_one}.")
    columns = encoding.origin.columns
    if separator := columns and columns.spelling.bag_separator:
        steps.append(f"A sparse cell's text is cut into a bag at each {json.dumps(separator)}.")
    steps.append(_RULES[encoding.rule])
    steps.append(
        "A sparse cell is a decimal number, its token."
        if encoding.encoded
        else "A sparse cell's token is its value as up to 15 hex digits, or else its 64-bit FNV-1a "
        "hash shifted right by one."
    )
    if encoding.vocabulary:
        first, has_grown = encoding.vocabulary.first_id, encoding.vocabulary.places is not None
        place = "the number beside it in `places`" if has_grown else "its place there"
        known = (
            "In `vocabulary.npz`, feature f's tokens are `tokens[offsets[f]:offsets[f + 1]]`, in "
            f"rising order. A token's id is {first} + {place}, or {first - 1} if it is not there."
        )
    elif encoding.encoded:
        beyond = "modulo `rows`" if encoding.wrap_ids else "or -1 if it is `rows` or more"
        known = f"The id is that number, {beyond}."
    else:
        known = "A token's id is `1 + uniform(TOKEN_KEY + f, token, rows - 1)`."
    steps.append(f"{known} An empty cell, or -1, has the id 0.")
    if bag_features:
        steps.append(f"But for the features {bag_features}, a missing cell is an empty bag.")
    if encoding.expansion:
        steps.append(
            "Each id becomes a bag of `size = bag_sizes[f]`: it has place 0, and "
            f"{_EXPANSIONS[encoding.expansion]}."
        )
    if encoding.dense_as != "numbers":
        steps.append(
            "After the sparse features' bags comes a bag of one for each dense feature: "
            "`bucket_of` its untransformed value."
        )
        if encoding.missing_as_unseen:
            steps.append(
                f"Dense feature d's bucket is then a token of feature {encoding.num_sparse} + d "
                "in the vocabulary, and gets its id likewise."
            )
    if encoding.shared_rows:
        steps.append(
            "All features share one table, so each id but -1 then becomes "
            "`uniform(SHARED_KEY + f, id, shared_rows)`."
        )
    layout = (
        "A row of `ids` is its bags side by side, feature f's with `bag_sizes[f]` places."
        if encoding.bag_sizes
        else "`ids[row, f]` is feature f's bag, padded with -1 to any length of 1 or more."
    )
    steps.append(f"{layout} The model passes over -1 and ids beyond their table.")
    if name := run.config.data.collate_fn:
        steps.append(f"Training then applied `{name}` to each batch. Apply it too: it is not here.")
    return steps
