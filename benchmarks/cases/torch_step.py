"""A training step beside stock Torch's, with per-element Adagrad on both sides."""

from functools import partial

from benchmarks.case import Case, Target
from benchmarks.steps.limits import machine_limits
from benchmarks.steps.workload import config_of, contender, generated, model_of


def _case(name: str, model: str, width: int, precision: str = "fp32") -> Case:
    work = partial(generated, config_of(model_of(model, width), "adagrad", precision))
    has_target = model == "dlrm" and precision == "fp32"
    limits = machine_limits if name == "width_16" else dict
    return Case(
        f"torch_step.{name}",
        f"{model}, 214 ids, width {width}, {precision}",
        (
            contender("ours", "our_torch.Ours", work),
            contender("stock Torch", "stock_torch.Stock", work),
            contender("our dense part", "our_torch.DensePart", partial(work, cap=1), False, limits),
        ),
        (Target(("stock Torch",), *((1.8, 3) if has_target else ())),),
        tolerance=2e-3 if precision == "fp32" else 5e-2,
    )


def _by_table_size() -> Case:
    work = partial(generated, config_of(model_of("dlrm", 16), "adagrad"))
    caps = {"ours": 10_000_000, "a tenth of the rows": 1_000_000, "a hundredth": 100_000}
    return Case(
        "torch_step.table_size",
        "dlrm, 214 ids, width 16, tables capped at ten million rows",
        tuple(contender(n, "our_torch.Ours", partial(work, cap=c), False) for n, c in caps.items()),
        (Target(("a tenth of the rows",)), Target(("a hundredth",))),
    )


CASES = [
    _case("width_16", "dlrm", 16),
    _case("width_64", "dlrm", 64),
    _case("bf16", "dlrm", 64, "bf16"),
    _case("dcn_v2", "dcn_v2", 16),
    _by_table_size(),
]
