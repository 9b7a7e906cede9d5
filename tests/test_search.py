"""The search alone, on linear regressions whose answers are known."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.tree_util import Partial

import jsas
from jsas import losses, optimizers, search, train
from tests import rigs

BASIS = rigs.noise((60, 4, 30)).real
DATA = BASIS @ (rigs.noise((30,), 1).real / 5) + rigs.noise((60, 4), 2).real
FOLDS = search.of_groups(np.arange(60))


def ridge(params):
    return (params**2).sum() / 2


def candidate(name, basis=BASIS, weight=1.0):
    problem = train.Problem(jnp.asarray, Partial(jnp.matmul, basis), losses.DataTerm(DATA), ridge, weight)
    return search.Candidate(name, problem, np.zeros(30, np.float32), lambda _: optimizers.lbfgs(), 50)


def exact_error(weight):
    errors = []
    for held in FOLDS.held[..., 0] > 0:
        a, b = BASIS[~held].reshape(-1, 30).astype(float), DATA[~held].ravel()
        errors.append(BASIS[held] @ np.linalg.solve(a.T @ a + weight * np.eye(30), a.T @ b) - DATA[held])
    return 10 * np.log10(np.sum(np.square(errors)) / np.sum(FOLDS.held * DATA**2))


@pytest.mark.parametrize("start", [10.0, 3e3])
def test_a_path_finds_the_weight_of_closed_form_cross_validation_from_either_side(start):
    trials = search.Search(FOLDS)
    (found,) = trials.race([candidate("ridge", weight=start)])
    for row in trials.table():
        assert row.held_out_db == pytest.approx(exact_error(row.weight), abs=0.01)
    assert found.error < min(map(exact_error, np.logspace(-1, 4, 30))) + 0.3
    assert [row.weight for row in trials.table(found) if row.chosen] == [found.weight]
    kept, limit = trials.strongest(found).weight, found.error + found.standard_error
    assert exact_error(kept) <= limit + 0.01 and exact_error(kept * 10**0.5) > limit


def test_an_unrelated_model_loses_and_claims_nothing():
    trials = search.Search(FOLDS)
    found = trials.race([candidate("other", rigs.noise(BASIS.shape, 9).real, 30.0), candidate("<right>", weight=30.0)])
    assert search.choose(found) is found[1] and found[0].lead() < search.CLEAR < found[1].lead()
    assert "&lt;right&gt;" in trials.table()._repr_html_() and len(repr(trials.table()).split("\n")) > 3


@pytest.mark.parametrize(("gain", "spread", "chosen"), [(0.25, 5, 0), (0.4, 5, 1), (0.25, 0.5, 1)])
def test_the_rule_prefers_the_first_within_one_standard_error_unless_pairing_tells_them_apart(gain, spread, chosen):
    # Paired, the standard error of the mean gain is 0.103. That of each error alone is about a quarter of `spread`.
    shared, scatter = 20 + spread * np.repeat([1, -1], 8), np.tile([0.4, -0.4], 8)
    outcomes = [search.Outcome(None, 1.0, None, own, np.ones(16), 0) for own in (shared, shared + scatter - gain)]
    assert search.choose(outcomes) is outcomes[chosen]


@given(st.integers(6, 200), st.integers(1, 4), st.integers(1, 40), st.integers(0, 99))
def test_folds_hold_out_whole_groups_and_never_padding(count, receivers, run, seed):
    folds = search.of_groups(np.append(np.repeat(np.arange(count), receivers), [-1, -1]), run, seed)
    held = folds.held[:, :-2].reshape(-1, count, receivers)
    assert not folds.held[:, -2:].any() and (held == held[..., :1]).all()
    assert (held.mean((1, 2)) > 0).all() and (held.mean((1, 2)) <= 0.5).all()


def test_two_microphones_of_one_transmission_are_held_out_together():
    tx = np.tile(jsas.circular_track(31), (2, 1))
    sonar = rigs.circle(tx=tx, rx=tx + np.repeat([[0, 0, 0.01], [0, 0, -0.01]], 31, 0))
    from jsas.inverse.data import Echoes

    held = Echoes.create(jsas.Recording.create(rigs.noise((62, 256)).real, sonar), rigs.GRID).folds(0).held
    np.testing.assert_array_equal(held[:, :31], held[:, 31:62])
