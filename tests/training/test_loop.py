from pathlib import Path

import pytest
import torch
from torch.nn import functional

from flowdrift.errors import TrainingError
from flowdrift.model.model import NETWORKS, Model
from flowdrift.model.scorer import Scorer
from flowdrift.policy.learning.silver import labelled_samples
from flowdrift.settings.learning import PAPER_RECIPE, Schedule, TrainSettings
from flowdrift.training.fitting import fit
from flowdrift.training.launch import launch
from flowdrift.training.loop import Ranks, Trainer, weighted_loss
from flowdrift.training.optimizer import orthogonalised
from flowdrift.training.samples import SampleSet, shard_of
from tests.training.jobs import make_job
from tests.training.made_up_flows import APPS, DAYS, day_of_flows, labelled

SAMPLES = labelled_samples(labelled(day_of_flows(DAYS[0])))


def test_the_loss_is_cross_entropy_for_a_label_and_teaches_nothing_for_even_weights():
    logits, truth = torch.randn(5, 4, requires_grad=True), torch.tensor([0, 1, 2, 3, 0])

    labels = weighted_loss(logits, functional.one_hot(truth).float().log())
    (gradient,) = torch.autograd.grad(weighted_loss(logits, torch.full((5, 4), 3.0)).sum(), logits)

    torch.testing.assert_close(labels, functional.cross_entropy(logits, truth, reduction="none"))
    assert gradient.abs().max() < 1e-6


def test_a_weight_on_unknown_lowers_every_logit():
    logits = torch.randn(5, 4, requires_grad=True)
    only_unknown = torch.tensor([[0, 0, 0, 0, 1.0]] * 5).log()

    (gradient,) = torch.autograd.grad(weighted_loss(logits, only_unknown).sum(), logits)

    assert (gradient > 0).all()


@pytest.mark.parametrize("shape", [(8, 20), (20, 8)])
def test_an_orthogonal_step_keeps_the_directions_and_evens_out_their_sizes(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    uneven = left @ torch.logspace(0, -1.3, 8).diag() @ right

    sizes = left.T @ orthogonalised(uneven) @ right.T

    torch.testing.assert_close(sizes, sizes.diag().diag(), atol=1e-4, rtol=0)
    assert 0 < sizes.diag().max() < 2 * sizes.diag().min()
    assert not orthogonalised(torch.zeros(shape)).any()


@pytest.mark.parametrize("network", NETWORKS)
def test_training_learns_the_apps_and_repeats_exactly(network):
    samples = SampleSet.of(SAMPLES, Schedule(epochs=4, min_steps=0, batch=64), seed=0)
    start = Model.untrained(network, APPS)

    first, second = (fit(start, samples.rows, samples.plan, TrainSettings()) for _ in range(2))

    later = day_of_flows(DAYS[1])
    assert (Scorer(first).best_labels(later) == later["truth"].to_numpy()).mean() > 0.95
    assert first.to_bytes() == second.to_bytes()


def test_an_epoch_sees_every_sample_once():
    samples = SampleSet.of(SAMPLES.slice(0, 403), Schedule(batch=100, min_steps=0), seed=0)
    model, seen = Model.untrained("burstnet", APPS), []
    shard = shard_of(samples.rows, model, samples.plan)
    model.network.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0].tolist()))

    Trainer(model.network, shard, samples.plan, Ranks(), torch.device("cpu")).run_epoch()

    real = [row for row in seen if row[0] != 1501]
    assert sorted(real) == sorted(shard.tokens.tolist())


def test_a_sample_set_is_named_by_its_content_and_not_its_order():
    backwards = SAMPLES.take(list(reversed(range(SAMPLES.num_rows))))

    first, second, third = (
        SampleSet.of(rows, Schedule(), 0) for rows in (SAMPLES, backwards, SAMPLES[1:])
    )

    assert (first.name, first.rows) == (second.name, second.rows)
    assert third.name != first.name


def test_a_small_set_gets_enough_steps_but_the_papers_schedule_is_left_alone():
    plan, papers = (SampleSet.of(SAMPLES, each, 0).plan for each in (Schedule(), PAPER_RECIPE))

    assert plan.epochs * plan.steps_per_epoch >= Schedule().min_steps
    assert (papers.epochs, papers.batch, papers.rate_at(0)) == (50, 500, 0.0025)


def test_an_interrupted_training_resumes_from_its_last_epoch_to_the_same_weights(
    tmp_path, monkeypatch
):
    whole = launch(make_job(tmp_path / "whole", flows=2100, batch=64))
    job, run_epoch, epochs = make_job(tmp_path / "cut", flows=2100, batch=64), Trainer.run_epoch, []

    def stopping_once(trainer):
        epochs.append(trainer.epoch)
        if epochs == [0, 1, 2]:
            raise KeyboardInterrupt
        run_epoch(trainer)

    monkeypatch.setattr(Trainer, "run_epoch", stopping_once)
    with pytest.raises(KeyboardInterrupt):
        launch(job)

    assert launch(job).to_bytes() == whole.to_bytes()
    assert epochs == [0, 1, 2, 2]


def test_a_rank_opens_only_the_files_of_its_own_shards(tmp_path):
    job, second = make_job(tmp_path), Ranks()
    second.rank, second.size = 1, 3
    for shard, file in job.files:
        if shard % 3 != 1:
            Path(file).unlink()

    positions = job.own_rows(second)["position"].to_pylist()

    assert sorted(positions) == [p for p in range(403) if p % 100 % 24 % 3 == 1]


def test_a_diverged_training_is_an_error():
    samples = SampleSet.of(SAMPLES, Schedule(epochs=2, min_steps=0, learning_rate=1e30), seed=0)

    with pytest.raises(TrainingError, match="diverged"):
        fit(Model.untrained("burstnet", APPS), samples.rows, samples.plan, TrainSettings())
