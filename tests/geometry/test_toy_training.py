import numpy as np
import pytest
import torch
from scipy.stats import kstest

from probegeom.errors import InputError
from probegeom.geometry.toy_models.dimensionality import find_polytopes
from probegeom.geometry.toy_models.losses import best_linear_loss, linear_loss
from probegeom.geometry.toy_models.model import SparseFeatures
from probegeom.geometry.toy_models.training import ToyBatch, train_toy_models

KINDS = ["linear", "relu", "absolute_value"]
UNEVEN = SparseFeatures(4, density=[1, 0.05, 0.5, 0.2], importance=[1, 2, 3, 0.5])


def batch_of(kind):
    return ToyBatch([UNEVEN], kind, n_hidden=3, restarts=2, seed=0, device=torch.device("cpu"))


@pytest.mark.parametrize("signed", [False, True])
def test_both_samplers_give_each_feature_its_density_and_uniform_values(signed):
    drawn = batch_of(KINDS[1 + signed]).draw(np.random.default_rng(0), 20000)[0].T.numpy()
    for rows in (drawn, UNEVEN.sample(20000, signed=signed)):
        assert (rows != 0).mean(axis=0) == pytest.approx(UNEVEN.density, abs=0.015)
        assert kstest(rows[rows != 0], "uniform", (-1, 2) if signed else (0, 1)).pvalue > 1e-3
        assert np.abs(np.corrcoef(rows.T) - np.eye(4)).max() < 0.03


@pytest.mark.parametrize("kind", KINDS)
def test_the_written_gradient_is_autograds(kind):
    batch = batch_of(kind)
    inputs = batch.draw(np.random.default_rng(0), 64)
    batch.backpropagate(inputs)
    hidden, target = batch.weights @ inputs, inputs
    if kind == "absolute_value":
        hidden, target = hidden.relu(), inputs.abs()
    output = batch.readout @ hidden + batch.bias[..., None]
    errors = ((output if kind == "linear" else output.relu()) - target).square().mean(dim=-1)
    loss = (errors * torch.tensor(UNEVEN.importance)).sum()
    expected = torch.autograd.grad(loss, batch.parameters)
    torch.testing.assert_close([one.grad for one in batch.parameters], list(expected))


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_is_the_same_in_a_batch_and_alone_and_reports_its_true_loss(kind):
    options = {"n_hidden": 2, "kind": kind, "steps": 40, "restarts": 3}
    together = train_toy_models([SparseFeatures(4, density=0.3), UNEVEN], **options)[1]
    (alone,) = train_toy_models(UNEVEN, **options)
    assert together.weights == pytest.approx(alone.weights, abs=1e-4)
    (reseeded,) = train_toy_models(UNEVEN, seed=1, **options)
    assert np.abs(reseeded.weights - alone.weights).max() > 0.1
    rows = UNEVEN.sample(200_000, signed=kind == "absolute_value")
    losses = (alone.predict(rows) - np.abs(rows)) ** 2 @ UNEVEN.importance
    assert alone.loss == pytest.approx(losses.mean(), abs=4 * alone.loss_se)
    assert alone.loss_se == pytest.approx(losses.std() / 128, rel=0.1)


def test_the_rows_that_choose_a_restart_do_not_report_its_loss(monkeypatch):
    seen, row_losses = [], ToyBatch.row_losses

    def spy(batch, inputs):
        seen.append(inputs.numpy().tobytes())
        return row_losses(batch, inputs)

    monkeypatch.setattr(ToyBatch, "row_losses", spy)
    train_toy_models(UNEVEN, n_hidden=2, steps=1)
    reporting = set(seen)
    train_toy_models(UNEVEN, n_hidden=2, steps=1, restarts=2)
    assert len(set(seen) - reporting) == len(reporting)


def test_watching_does_not_change_training():
    watched = []
    options = {"n_hidden": 2, "steps": 3}
    (model,) = train_toy_models(UNEVEN, on_step=lambda _, now: watched.extend(now()), **options)
    assert (model.weights == train_toy_models(UNEVEN, **options)[0].weights).all()
    assert (watched[-1].weights == model.weights).all()
    assert (watched[0].weights != model.weights).any()


def test_the_linear_model_reaches_its_exact_loss():
    (model,) = train_toy_models(UNEVEN, n_hidden=2, kind="linear")
    least = best_linear_loss(UNEVEN, 2)
    assert least <= linear_loss(model.weights, model.bias, UNEVEN) < 1.01 * least


def test_five_features_go_from_two_axes_to_a_pentagon():
    features = [SparseFeatures(5, density=p, importance=0.9 ** np.arange(5)) for p in (1, 0.05)]
    dense, sparse = train_toy_models(features, n_hidden=2, steps=2000, restarts=8)
    assert find_polytopes(dense.weights) == {("dedicated dimension", 1): 2}
    assert find_polytopes(sparse.weights) == {("pentagon", 5): 1}


def test_the_outputs_of_a_sparse_absolute_value_model_stay_alive():
    features = SparseFeatures(20, density=0.01)
    (model,) = train_toy_models(features, n_hidden=40, kind="absolute_value", steps=800)
    for sign in (1, -1):
        assert model.predict(sign * np.eye(20)).diagonal() == pytest.approx(1, abs=0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"density": 0}, "above 0 and at most 1"),
        ({"density": 1.5}, "above 0 and at most 1"),
        ({"density": np.nan}, "NaN"),
        ({"density": [0.1, 0.2]}, "one number or 3, not 2"),
        ({"density": 1, "importance": [1, -1, 1]}, "must not be negative"),
    ],
)
def test_impossible_features_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        SparseFeatures(3, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_hidden": 0}, "n_hidden must be a whole number"),
        ({"steps": 2.5}, "steps must be a whole number"),
        ({"kind": "rellu"}, "Did you mean 'relu'"),
        ({"learning_rate": 0}, "learning_rate must be above 0"),
        ({"learning_rate": 1e20}, "diverged"),
        ({"device": "cuda:99"}, "no device 'cuda:99'"),
        ({"features": []}, "one or more"),
        ({"features": [UNEVEN, SparseFeatures(3, density=1)]}, "same n_features"),
    ],
)
def test_impossible_training_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        train_toy_models(**{"features": UNEVEN, "n_hidden": 2, "steps": 2} | options)
