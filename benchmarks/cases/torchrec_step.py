"""A training step beside TorchRec's, with row-wise Adagrad on both sides."""

from functools import partial

from benchmarks.case import Case, Target
from benchmarks.steps.workload import config_of, contender, generated, model_of


def _case(width: int, one_hot: bool) -> Case:
    config = config_of(model_of("dlrm", width), "rowwise_adagrad")
    work = partial(generated, config, one_hot=one_hot)
    return Case(
        f"torchrec_step.{'one_hot' if one_hot else 'width'}_{width}",
        f"dlrm, {26 if one_hot else 214} ids, width {width}",
        (
            contender("ours", "our_torch.Ours", work),
            contender("TorchRec", "torchrec_dlrm.TorchRec", work),
        ),
        (Target(("TorchRec",), must=0.95 if one_hot else 1.0, aim=1.5),),
        tolerance=2e-3,
    )


CASES = [_case(width, one_hot) for one_hot in (False, True) for width in (16, 64)]
