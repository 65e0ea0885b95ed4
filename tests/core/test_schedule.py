import pytest
import torch

from tests.support.runs import job_of


def test_gardens_rate_grows_with_the_batch_and_has_a_floor():
    schedule = {"warmup_steps": 8000, "decay_start": 70000, "decay_steps": 30000}
    schedule |= {"base_batch_size": 2048, "min_rate": 0.01}
    optimizer = {"name": "sgd", "learning_rate": 1.25, "schedule": schedule}
    job = job_of({"optimizer.embedding": optimizer, "trainer.global_batch_size": 16384})
    rates = [job.rates(step).embedding for step in (0, 3999, 50000, 85000, 200000)]
    assert rates == pytest.approx([0.01, 5, 10, 2.5, 0.01])


def test_the_rate_warms_up_and_then_decays():
    schedule = {"warmup_steps": 4, "decay_start": 10, "decay_steps": "auto"}
    job = job_of(
        {"optimizer.dense": {"learning_rate": 2, "schedule": schedule}, "trainer.max_steps": 20}
    )
    rates = [job.rates(step).dense for step in (0, 1, 3, 10, 15, 19, 25)]
    assert rates == pytest.approx([0.5, 1, 2, 2, 0.5, 0.02, 0])


def test_a_cosine_follows_torchs_and_by_default_spans_the_run():
    optimizer = {"learning_rate": 2, "schedule": {"shape": "cosine", "final_factor": 0.1}}
    job = job_of({"optimizer.dense": optimizer, "trainer.max_steps": 20})
    stock = torch.optim.SGD([torch.zeros(1)], 2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(stock, 20, eta_min=0.2)
    for step in range(20):
        assert job.rates(step).dense == pytest.approx(schedule.get_last_lr()[0])
        stock.step()
        schedule.step()


def test_the_floor_holds_under_plateaus():
    job = job_of({"optimizer.dense": {"learning_rate": 1e-3, "schedule": {"min_rate": 1e-6}}})
    rates = [job.rates(0, 0.1**cuts).dense for cuts in (0, 2, 3, 5)]
    assert rates == pytest.approx([1e-3, 1e-5, 1e-6, 1e-6])
