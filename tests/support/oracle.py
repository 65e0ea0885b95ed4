"""The models and optimizers as formulas, in NumPy, from a checkpoint's tensors."""

import numpy as np
from scipy.special import expit, softmax


def bags_of(batch, features):
    """bags[row][feature]: the ids that are present."""
    rows = len(batch["label"])
    lengths = batch.get("lengths", np.tile(features.bag_sizes or 0, (rows, 1)))
    flat = np.split(batch["ids"].ravel(), np.cumsum(lengths)[:-1])
    count = features.num_sparse
    return [[bag[bag >= 0] for bag in flat[row * count :][:count]] for row in range(rows)]


def pool(tensors, bags, pooling):
    """[B, F, E], with zeros after the vectors of narrow tables."""
    tables = [tensors[f"embeddings.{feature}"] for feature in range(len(bags[0]))]
    pooled = np.zeros((len(bags), len(tables), max(table.shape[1] for table in tables)))
    for row, feature in np.ndindex(pooled.shape[:2]):
        ids, table = bags[row][feature], tables[feature]
        share = max(len(ids), 1) if pooling == "mean" else 1
        pooled[row, feature, : table.shape[1]] = table[ids].astype(float).sum(axis=0) / share
    return pooled


def relu(x):
    return np.maximum(x, 0)


class Parts:
    """The inputs, and the layers that the formulas share. `model` is a ModelConfig."""

    def __init__(self, tensors, batch, features, model):
        self.tensors, self.model, self.dense = tensors, model, batch["dense"].astype(float)
        self.pooled = pool(tensors, bags_of(batch, features), model.pooling)
        self.names = features.names
        widths = np.broadcast_to(model.embedding_dim, features.num_sparse)
        self.embeddings = [self.pooled[:, f, :width] for f, width in enumerate(widths)]

    def vectors(self):
        """The dense features' vector, if there are any, and then the embeddings."""
        if not self.dense.shape[1]:
            return self.embeddings
        return [
            self.mlp("bottom", self.dense, (*self.model.bottom_mlp, "implied")),
            *self.embeddings,
        ]

    def dot_products(self):
        vectors = self.vectors()
        return [(u * v).sum(1) for i, u in enumerate(vectors) for v in vectors[:i]]

    def linear(self, name, x):
        return x @ self.tensors[f"{name}.weight"].T + self.tensors.get(f"{name}.bias", 0)

    def mlp(self, name, x, sizes):
        for layer in (f"{name}.{number}" for number in range(len(sizes))):
            x = relu(self.batch_norm(layer, self.linear(layer, x)))
        return x

    def batch_norm(self, layer, x):
        if f"{layer}.norm.scale" not in self.tensors:
            return x
        parts = ("running_mean", "running_variance", "scale", "bias")
        mean, variance, scale, bias = (self.tensors[f"{layer}.norm.{p}"] for p in parts)
        return (x - mean) / np.sqrt(variance + 1e-5) * scale + bias

    def layer_norm(self, layer, x):
        normed = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return normed * self.tensors[f"{layer}.norm.scale"] + self.tensors[f"{layer}.norm.bias"]

    def top(self, x):
        return self.mlp("top", x, self.model.top_mlp)

    def logit(self, x):
        return self.linear("logit", x)[:, 0]

    def first_order(self):
        of_dense = self.linear("wide.dense", self.dense)[:, 0] if self.dense.shape[1] else 0
        return self.pooled[:, :, -1].sum(1) + of_dense + self.tensors.get("wide.bias", 0)


def logits(tensors, batch, features, model):
    """Each model's formula is the function of its name."""
    return globals()[model.name](Parts(tensors, batch, features, model))


def dcn_v2(parts):
    model, vectors = parts.model, parts.vectors()
    x = x0 = np.hstack(vectors)
    for layer in range(model.cross_layers):
        thin = parts.linear(f"cross.{layer}.down", x) if model.cross_rank else x
        x = x0 * parts.linear(f"cross.{layer}.up", thin) + x
    if model.concat_dense:
        x = np.hstack([vectors[0], x])
    return parts.logit(
        parts.top(x) if model.structure == "stacked" else np.hstack([x, parts.top(x0)])
    )


def dlrm(parts):
    vectors, products = parts.vectors(), parts.dot_products()
    if parts.model.setting("self_interaction"):
        products += [(vector * vector).sum(1) for vector in vectors]
    return parts.logit(parts.top(np.column_stack([vectors[0], *products])))


def deepfm(parts):
    deep = parts.logit(parts.top(np.hstack(parts.vectors())))
    return parts.first_order() + sum(parts.dot_products()) + deep


def wide_deep(parts):
    return parts.first_order() + parts.logit(parts.top(np.hstack([parts.dense, *parts.embeddings])))


def finalmlp(parts):
    model, x = parts.model, np.hstack(parts.vectors())

    def gated(gate, key):
        if not model.setting("gates"):
            return x
        chosen = [parts.names.index(c) if isinstance(c, str) else c for c in model.setting(key)]
        own = [(f, parts.embeddings[f].shape[1]) for f in chosen]
        vectors = [parts.pooled[:, f, width : 2 * width] for f, width in own]
        context = np.hstack(vectors) if vectors else parts.tensors[f"{gate}.context.weight"].T
        hidden = parts.mlp(f"{gate}.hidden", context, model.gate_mlp)
        return x * 2 * expit(parts.linear(f"{gate}.out", hidden))

    first = parts.top(gated("gates.0", "gate_columns"))
    second = parts.mlp("second", gated("gates.1", "second_gate_columns"), model.second_mlp)
    factors = (first.T, parts.tensors["bilinear.weight"], second.T)
    heads = zip(*(np.split(factor, model.fusion_heads) for factor in factors), strict=True)
    bilinear = sum((one * (matrix @ other)).sum(0) for one, matrix, other in heads)
    return parts.logit(np.hstack([first, second])) + bilinear


def lr(parts):
    return parts.first_order()


def fm(parts):
    return parts.first_order() + sum(parts.dot_products())


def mlp(parts):
    return parts.logit(parts.top(np.hstack(parts.vectors())))


def xdeepfm(parts):
    x = vectors = np.stack(parts.vectors(), axis=1)
    sums = []
    for name in (f"cin.{layer}" for layer in range(parts.model.setting("cin_layers"))):
        weight = parts.tensors[f"{name}.weight"].reshape(-1, vectors.shape[1], x.shape[1])
        x = (
            np.einsum("hij,bie,bje->bhe", weight, vectors, x)
            + parts.tensors[f"{name}.bias"][:, None]
        )
        sums.append(x.sum(2))
    return parts.first_order() + mlp(parts) + parts.linear("cin_logit", np.hstack(sums))[:, 0]


def autoint(parts):
    setting, x = parts.model.setting, np.stack(parts.vectors(), axis=1)
    width, count = setting("attention_width"), setting("attention_heads")
    divisor = np.sqrt(width / count) if setting("scale_attention") else 1
    for name in (f"attention.{layer}" for layer in range(setting("attention_layers"))):
        projected = (parts.linear(f"{name}.{part}", x) for part in ("query", "key", "value"))
        heads = zip(*(np.split(values, count, axis=2) for values in projected), strict=True)
        mixed = np.dstack([softmax(q @ k.swapaxes(1, 2) / divisor, 2) @ v for q, k, v in heads])
        x = mixed + (x if x.shape[2] == width else parts.linear(f"{name}.residual", x))
        x = relu(parts.layer_norm(name, x) if setting("layer_norm") else x)
    attended = parts.linear("attention_logit", x.reshape(len(x), -1))[:, 0]
    return attended + mlp(parts) + (parts.first_order() if setting("first_order") else 0)


def masknet(parts):
    x, blocks = np.hstack(parts.vectors()), []
    for name in (f"blocks.{block}" for block in range(parts.model.setting("mask_blocks"))):
        mask = parts.linear(f"{name}.mask", relu(parts.linear(f"{name}.hidden.0", x)))
        y = parts.linear(f"{name}.out", mask * x)
        blocks.append(relu(parts.layer_norm(name, y) if parts.model.setting("layer_norm") else y))
    return parts.logit(parts.top(np.hstack(blocks)))


def finalnet_blocks(parts):
    def block(name, vectors, sizes, last):
        x = np.hstack(vectors)
        for layer in (f"{name}.{number}" for number in range(len(sizes))):
            u, v = np.hsplit(parts.linear(layer, x), 2)
            x = relu(parts.batch_norm(layer, np.hstack([u, u * v])))
        return parts.linear(last, x)[:, 0]

    model, vectors, gated = parts.model, parts.vectors(), []
    if model.setting("field_gate"):
        mixed = np.tensordot(parts.tensors["gate.weight"], vectors, 1)
        gated = [
            v * (m + c) for v, m, c in zip(vectors, mixed, parts.tensors["gate.bias"], strict=True)
        ]
    blocks = [block("top", vectors + gated, model.top_mlp, "logit")]
    if model.second_mlp:
        blocks.append(block("second", vectors, model.second_mlp, "second_logit"))
    return blocks


def finalnet(parts):
    return np.mean(finalnet_blocks(parts), axis=0)


def gdcn(parts):
    x = x0 = np.hstack(parts.vectors())
    for layer in range(parts.model.cross_layers):
        x = x + x0 * parts.linear(f"cross.{layer}", x) * expit(parts.linear(f"gates.{layer}", x))
    is_stacked = parts.model.structure == "stacked"
    return parts.logit(parts.top(x) if is_stacked else np.hstack([x, parts.top(x0)]))


def fcn_stacks(parts):
    x0 = np.hstack([np.hsplit(v, 2)[half] for half in (0, 1) for v in parts.vectors()])

    def stack(kind, last):
        x = x0
        for name in (f"{kind}.{layer}" for layer in range(parts.model.setting(f"{kind}_layers"))):
            c = parts.linear(f"{name}.down", x)
            crossed = np.hstack([c, c * relu(parts.layer_norm(name, c))])
            x = x + (x0 if kind == "linear" else x) * (crossed + parts.tensors[f"{name}.bias"])
        return parts.linear(last, x)[:, 0]

    return stack("exponential", "logit"), stack("linear", "second_logit")


def fcn(parts):
    return np.mean(fcn_stacks(parts), axis=0)


def qnn(parts):
    x, setting = np.hstack(parts.vectors()), parts.model.setting
    for layer in range(setting("quadratic_layers")):
        terms = np.hsplit(relu(parts.linear(f"quadratic.{layer}", x)), setting("quadratic_terms"))
        x = x + x * sum(terms)
    return parts.logit(x)


def update_table(table, accumulator, gradient, optimizer, rate):
    """In place, from the gradient of the whole table."""
    gradient = gradient + optimizer.l2 * table
    if optimizer.name != "sgd":
        squares = gradient**2
        accumulator += squares.mean(1, keepdims=True) if "rowwise" in optimizer.name else squares
        gradient = gradient / (np.sqrt(accumulator) + optimizer.epsilon)
    table -= rate * gradient
