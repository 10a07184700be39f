"""Never regenerate the format 1 files: they stand for the files that users have saved."""

import numpy as np
import pytest

import jaxmdp as jm
from tests.helpers import DATA

pytestmark = pytest.mark.usefixtures("disabled_optimizations")

MEANS = np.array([[0.2, 0.9], [0.7, 0.5]])


@pytest.mark.parametrize(
    ("name", "expected_counts"),
    [
        pytest.param("batched", [[19, 63], [63, 125]], marks=pytest.mark.quick),
        ("sample_by_sample", [[22, 22], [22, 35]]),
        ("holdout", [[20, 32], [32, 53]]),
    ],
)
def test_format_1_file_round_trips_and_continues_to_recorded_result(
    name, expected_counts, tmp_path
):
    """The code that saved each file mid-run also continued it to `expected_counts`.

    Only the sample-by-sample run draws random words. That code ran it with the current generator.
    """
    path = DATA / f"identifier_format_1_{name}.npz"
    identifier = jm.Identifier.load(path)
    identifier.save(tmp_path / "state.npz")
    with np.load(path) as expected, np.load(tmp_path / "state.npz") as actual:
        assert set(actual.files) == set(expected.files)
        for key in expected.files:
            np.testing.assert_array_equal(actual[key], expected[key], key, strict=True)

    assert not identifier.stopped
    while not identifier.stopped:
        arcs = identifier.ask(3)
        times = identifier.samples + np.arange(len(arcs))
        identifier.tell(arcs, MEANS[*arcs.T] + (times * 37 % 17 - 8) / 100)
    assert identifier.counts.tolist() == expected_counts and identifier.policy.tolist() == [1, 0]
