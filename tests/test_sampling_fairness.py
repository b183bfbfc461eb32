"""Draws can't be told from uniform ones. The seeds are fixed, so no test here is flaky."""

import math

import numpy as np
import pytest

import pyops

# A fair draw passes this many standard deviations about once in 150,000 times.
_MOST_DEVIATIONS = 4.5


def _assert_fits(counts, shares=None):
    """Pearson's chi-square, made normal as Wilson and Hilferty do. Too good a fit fails too."""
    expected = counts.sum() * (1 / counts.size if shares is None else shares)
    freedom = counts.size - 1
    ratio = ((counts - expected) ** 2 / expected).sum() / freedom
    deviations = (ratio ** (1 / 3) - 1 + 2 / (9 * freedom)) / math.sqrt(2 / (9 * freedom))
    assert abs(deviations) < _MOST_DEVIATIONS


def _assert_all_equally_likely(rows, outcomes):
    codes = np.ravel_multi_index(rows.T, rows.max(0) + 1)
    counts = np.unique(codes, return_counts=True)[1]
    assert len(counts) == outcomes
    _assert_fits(counts)


def _over_seeds(mask, count, seeds, **keywords):
    sampler = pyops.MaskSampler(mask, **keywords)
    return np.stack([sampler.sample(count, seed=seed)[0][..., 0] for seed in range(seeds)])


def _over_entries(size, count, entries):
    mask = np.ones((entries, size), bool)
    return pyops.random_choice_with_mask(mask, count, seed=0, batch_dims=1)[0][..., 0]


@pytest.mark.parametrize("total", [2, 3, 4, 5, 6])
@pytest.mark.parametrize("count", [2, 8])
def test_whole_ordered_selections_over_consecutive_seeds(total, count):
    mask = np.zeros(700, bool)
    mask[[0, 3, 64, 511, 512, 699][:total]] = True
    picks = _over_seeds(mask, count, 20_000)[:, :total]
    ranks = np.searchsorted(np.flatnonzero(mask), picks)
    _assert_all_equally_likely(ranks, math.perm(total, min(count, total)))


@pytest.mark.parametrize(("total", "count"), [(7, 7), (9, 4), (17, 3), (40, 2), (100, 2)])
def test_ordered_selections_over_batch_entries(total, count):
    outcomes = math.perm(total, count)
    _assert_all_equally_likely(_over_entries(total, count, 20 * outcomes), outcomes)


@pytest.mark.parametrize("total", [8, 15, 16, 25, 64])
def test_odd_permutations_are_as_likely_as_even_ones(total):
    orders = _over_entries(total, total, 4000)
    inversions = np.triu(orders[:, :, None] > orders[:, None, :]).sum((1, 2))
    _assert_fits(np.bincount(inversions % 2))


def test_batch_entries_and_consecutive_seeds_are_independent():
    picks = _over_seeds(np.ones((3, 5), bool), 1, 20_000, batch_dims=1)[..., 0]
    _assert_all_equally_likely(picks, 5**3)
    # An entry must not be its neighbour under the next seed.
    _assert_all_equally_likely(np.hstack([picks[0::2, :2], picks[1::2, :2]]), 5**4)


@pytest.mark.parametrize("kind", ["sparse", "dense", "clustered"])
def test_positions_in_a_large_mask(kind):
    rng = np.random.default_rng(0)
    size = 3_000_017
    share = {"sparse": 0.002, "dense": 0.95}.get(kind)
    if kind == "clustered":
        share = np.resize(np.repeat(rng.random(300) ** 12, 10_007), size)
    mask = rng.random(size) < share
    positions = np.flatnonzero(mask)
    ranks = np.searchsorted(positions, picks := _over_seeds(mask, 64, 3000))
    assert np.array_equal(positions[ranks], picks)
    total = len(positions)
    for bin_of in (lambda r: r * 500 // total, lambda r: r % 512):
        shares = np.bincount(bin_of(np.arange(total))) / total
        _assert_fits(np.bincount(bin_of(ranks).ravel()), shares)
    # Neighbouring picks differ in one digit before the shuffle, and must show no trace of it.
    for digit in (ranks * 16 // total, ranks % 16):
        _assert_all_equally_likely(digit.reshape(-1, 2), 16**2)
