"""The models and optimizers as formulas, in NumPy, from a checkpoint's tensors."""

import numpy as np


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


class Parts:
    """The inputs, and the layers that the formulas share. `model` is a ModelConfig."""

    def __init__(self, tensors, batch, features, model):
        self.tensors, self.model, self.dense = tensors, model, batch["dense"].astype(float)
        self.pooled = pool(tensors, bags_of(batch, features), model.pooling)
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
            x = self.linear(layer, x)
            if f"{layer}.norm.scale" in self.tensors:
                parts = ("running_mean", "running_variance", "scale", "bias")
                mean, variance, scale, bias = (self.tensors[f"{layer}.norm.{p}"] for p in parts)
                x = (x - mean) / np.sqrt(variance + 1e-5) * scale + bias
            x = np.maximum(x, 0)
        return x

    def top(self, x):
        return self.mlp("top", x, self.model.top_mlp)

    def logit(self, x):
        return self.linear("logit", x)[:, 0]

    def first_order(self):
        of_dense = self.linear("wide.dense", self.dense)[:, 0] if self.dense.shape[1] else 0
        return self.pooled[:, :, -1].sum(1) + of_dense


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
    return parts.logit(parts.top(np.column_stack([parts.vectors()[0], *parts.dot_products()])))


def deepfm(parts):
    deep = parts.logit(parts.top(np.hstack(parts.vectors())))
    return parts.first_order() + sum(parts.dot_products()) + deep


def wide_deep(parts):
    return parts.first_order() + parts.logit(parts.top(np.hstack([parts.dense, *parts.embeddings])))


def finalmlp(parts):
    model, x = parts.model, np.hstack(parts.vectors())

    def gated(gate):
        hidden = parts.mlp(
            f"{gate}.hidden", parts.tensors[f"{gate}.context.weight"].T, model.gate_mlp
        )
        return x * 2 / (1 + np.exp(-parts.linear(f"{gate}.out", hidden)))

    first, second = (
        parts.top(gated("gates.0")),
        parts.mlp("second", gated("gates.1"), model.second_mlp),
    )
    factors = (first.T, parts.tensors["bilinear.weight"], second.T)
    heads = zip(*(np.split(factor, model.fusion_heads) for factor in factors), strict=True)
    bilinear = sum((one * (matrix @ other)).sum(0) for one, matrix, other in heads)
    return parts.logit(np.hstack([first, second])) + bilinear


def update_table(table, accumulator, gradient, optimizer, rate):
    """In place, from the gradient of the whole table."""
    gradient = gradient + optimizer.l2 * table
    if optimizer.name != "sgd":
        squares = gradient**2
        accumulator += squares.mean(1, keepdims=True) if "rowwise" in optimizer.name else squares
        gradient = gradient / (np.sqrt(accumulator) + optimizer.epsilon)
    table -= rate * gradient
