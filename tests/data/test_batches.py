"""These tests cover the order of rows in training batches."""

import pytest

from nncli.data.batches import BatchOrder


def steps(order, numbers):
    return [order.indices(step).tolist() for step in numbers]


@pytest.mark.parametrize(
    ("batch", "last_batch", "per_epoch", "expected"),
    [
        (2, "keep", 2, [[0, 1], [2], [0, 1]]),
        (2, "drop", 1, [[0, 1], [0, 1], [0, 1]]),
        (2, "wrap", 2, [[0, 1], [2, 0], [1, 2]]),
        (5, "keep", 1, [[0, 1, 2]] * 3),
        (5, "wrap", 1, [[0, 1, 2, 0, 1], [2, 0, 1, 2, 0], [1, 2, 0, 1, 2]]),
    ],
)
def test_three_rows_in_order(batch, last_batch, per_epoch, expected):
    order = BatchOrder(3, batch, shuffle=False, last_batch=last_batch, seed=0)
    assert (order.steps_per_epoch, steps(order, range(3))) == (per_epoch, expected)


@pytest.mark.parametrize("last_batch", ["keep", "wrap"])
def test_each_pass_is_a_new_permutation_that_can_be_replayed(last_batch):
    def order(seed=0):
        return BatchOrder(20, 8, shuffle=True, last_batch=last_batch, seed=seed)

    batches = steps(order(), range(6))
    rows = [row for batch in batches for row in batch]
    assert sorted(rows[:20]) == sorted(rows[20:40]) == list(range(20))
    assert rows[:20] != rows[20:40]
    assert steps(order(), reversed(range(6))) == batches[::-1]
    assert steps(order(seed=1), range(6)) != batches
