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


def logits(tensors, batch, features, model):
    def linear(name, x):
        return x @ tensors[f"{name}.weight"].T + tensors.get(f"{name}.bias", 0)

    def mlp(name, x, sizes):
        for layer in (f"{name}.{number}" for number in range(len(sizes))):
            x = linear(layer, x)
            if f"{layer}.norm.scale" in tensors:
                parts = ("running_mean", "running_variance", "scale", "bias")
                mean, variance, scale, bias = (tensors[f"{layer}.norm.{part}"] for part in parts)
                x = (x - mean) / np.sqrt(variance + 1e-5) * scale + bias
            x = np.maximum(x, 0)
        return x

    def gated(number, x):
        hidden = mlp(
            f"gates.{number}.hidden", tensors[f"gates.{number}.context.weight"].T, model.gate_mlp
        )
        return x * 2 / (1 + np.exp(-linear(f"gates.{number}.out", hidden)))

    dense = batch["dense"].astype(float)
    pooled = pool(tensors, bags_of(batch, features), model.pooling)
    widths = np.broadcast_to(model.embedding_dim, features.num_sparse)
    vectors = [pooled[:, feature, :width] for feature, width in enumerate(widths)]
    if model.name == "wide_deep":
        vectors.insert(0, dense)
    elif features.num_dense:
        vectors.insert(0, mlp("bottom", dense, (*model.bottom_mlp, "implied")))
    x = x0 = np.hstack(vectors)
    extra, pairs = 0, [(u, v) for i, u in enumerate(vectors) for v in vectors[:i]]
    if model.name == "dlrm":
        dots = [(u * v).sum(1) for u, v in pairs]
        x = mlp("top", np.column_stack([vectors[0], *dots]), model.top_mlp)
    elif model.name in ("deepfm", "wide_deep"):
        extra = pooled[:, :, -1].sum(1)
        extra += linear("wide.dense", dense)[:, 0] if features.num_dense else 0
        extra += sum((u * v).sum(1) for u, v in pairs) if model.name == "deepfm" else 0
        x = mlp("top", x0, model.top_mlp)
    elif model.name == "finalmlp":
        first = mlp("top", gated(0, x0), model.top_mlp)
        second = mlp("second", gated(1, x0), model.second_mlp)
        parts = (first.T, tensors["bilinear.weight"], second.T)
        heads = zip(*(np.split(part, model.fusion_heads) for part in parts), strict=True)
        extra = sum((one * (matrix @ other)).sum(0) for one, matrix, other in heads)
        x = np.hstack([first, second])
    else:
        for layer in range(model.cross_layers):
            thin = linear(f"cross.{layer}.down", x) if model.cross_rank else x
            x = x0 * linear(f"cross.{layer}.up", thin) + x
        if model.concat_dense:
            x = np.hstack([vectors[0], x])
        if model.structure == "stacked":
            x = mlp("top", x, model.top_mlp)
        else:
            x = np.hstack([x, mlp("top", x0, model.top_mlp)])
    return linear("logit", x)[:, 0] + extra


def update_table(table, accumulator, gradient, optimizer, rate):
    """In place, from the gradient of the whole table."""
    gradient = gradient + optimizer.l2 * table
    if optimizer.name != "sgd":
        squares = gradient**2
        accumulator += squares.mean(1, keepdims=True) if "rowwise" in optimizer.name else squares
        gradient = gradient / (np.sqrt(accumulator) + optimizer.epsilon)
    table -= rate * gradient
