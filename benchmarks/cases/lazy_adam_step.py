"""A step with lazy Adam on larger tables, and beside plain Adam, which updates every row."""

from functools import partial
from typing import Any

from benchmarks.case import Case, Contender, Target
from benchmarks.steps.workload import config_of, contender, generated, model_of

_SMALL, _LARGE, _PLAIN = "500,000 rows", "five million rows", "plain Adam, 500,000 rows"


def _case(framework: str) -> Case:
    """The larger tables take 5.2 GiB with Adam's state."""

    def ours(name: str, rule: Any, cap: int) -> Contender:
        work = partial(generated, config_of(model_of("dlrm", 16), rule), cap=cap)
        return contender(name, f"our_{framework}.Ours", work, is_checked=False)

    return Case(
        f"lazy_adam_step.{framework}",
        f"dlrm in {framework}, 214 ids, width 16, lazy Adam, by the cap on a table",
        (
            ours(_SMALL, "lazy_adam", 500_000),
            ours(_LARGE, "lazy_adam", 5_000_000),
            ours(_PLAIN, "adam", 500_000),
        ),
        (Target((_SMALL,), must=0.8, ours=_LARGE), Target((_PLAIN,), ours=_SMALL)),
    )


CASES = [_case("torch"), _case("keras")]
