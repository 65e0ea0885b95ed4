"""Whether two encodings give the same rows the same ids."""

from typing import Any

from ranking.core.config.settings import FeaturesConfig
from ranking.core.config.typed import differences
from ranking.core.features import per_feature
from ranking.data.encoding.encoding import Encoding, completed
from ranking.data.encoding.origin import Origin
from ranking.data.encoding.token_rule import rule_to_read_by
from ranking.data.formats.columns.matching import own_names

Change = tuple[str, Any, Any]


def encoding_differences(
    one: dict[str, Any], other: dict[str, Any], prefix: str = ""
) -> list[Change]:
    """Of two descriptions. Where one is of version 1, only what that changes for these rows."""
    both = [completed(one), completed(other)]
    origins = [Origin.from_description(each.pop("origin")) for each in both]
    is_hex = any(origin.profile and origin.profile.are_all_hex for origin in origins)
    has_buckets = any(each["dense_as"] != "numbers" for each in both)
    has_old_bags = any(each["bag_features"] is None for each in both)
    named = [origin.columns for origin in origins if origin.columns and origin.columns.is_named]
    are_both_old = all(each["bag_features"] is None for each in both)
    for each in both:
        each["rule"] = None if each["encoded"] or is_hex else rule_to_read_by(each["rule"])
        if are_both_old or not has_buckets:
            each["missing_is_zero"] = False
        if has_old_bags:
            del each["bag_features"]
        each["shared_table_rows"] = each.pop("shared_rows")  # as the key is named
    changes = differences(*both)
    if len(named) == 2 and own_names(named[0]) != own_names(named[1]):
        changes.append(("columns", list(named[0].feature_names), list(named[1].feature_names)))
    return [(prefix + key, before, now) for key, before, now in changes]


def contradicted_keys(features: FeaturesConfig, encoding: Encoding) -> list[Change]:
    """The keys that are set, and would have given another encoding."""
    settled = {
        "num_dense": encoding.num_dense,
        "num_sparse": encoding.num_sparse,
        "dense_transform": encoding.dense_transform,
        "vocab_sizes": encoding.vocab_sizes,
        "min_count": encoding.vocabulary and encoding.vocabulary.min_count,
        "missing_as_unseen": encoding.missing_as_unseen,
        "wrap_ids": encoding.wrap_ids,
        "multi_hot_expansion": encoding.expansion or features.multi_hot_expansion,
        "multi_hot_sizes": encoding.bag_sizes,
        "dense_as": encoding.dense_as,
    }

    def asked(name: str) -> Any:
        value = getattr(features, name)
        return per_feature(value, encoding.num_sparse) if name.endswith("_sizes") else value

    return [
        (f"features.{name}", value, getattr(features, name))
        for name, value in settled.items()
        if features.is_set(name) and asked(name) != value
    ]
