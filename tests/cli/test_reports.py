import json

import pytest

import jaxmdp as jm
from jaxmdp.cli import main
from jaxmdp.experiments import to_csv, to_latex
from tests.helpers import DATA

RESULTS = DATA / "format_1.nc"


@pytest.fixture
def read_output(capsys):
    def call_main(*arguments, exit_code=0):
        assert main(list(map(str, arguments))) == exit_code
        return "".join(capsys.readouterr())

    return call_main


def test_solve_prints_lower_bound_or_reason(read_output):
    assert "regret >= 3.9678569 log T (prior none)" in read_output("solve", "riverswim:3")
    report = json.loads(read_output("solve", "riverswim:3", "--json", "--quiet"))
    assert report["regret_lower_bound"]["kernel"] == pytest.approx(1.0143562)
    assert report["regret_lower_bound_is_tight"] is True
    assert "unknown: the regret lower bound needs Bernoulli" in read_output("solve", "four-room")


def test_summary_prints_comparison(read_output):
    runs = jm.load_results(RESULTS)
    baseline = runs.learner.values[1]
    expected = jm.compare_learners(runs, baseline, confidence_level=0.5)
    arguments = "summary", RESULTS, "--compare", baseline, "--confidence-level", 0.5
    assert json.loads(read_output(*arguments, "--json")) == expected.reset_index().to_dict(
        "records"
    )
    assert read_output(*arguments, "--csv") == to_csv(expected)
    assert "is_reliable" in read_output(*arguments)


@pytest.mark.parametrize(
    "path", [RESULTS, DATA / "format_1_identification.nc"], ids=["regret", "identification"]
)
def test_summary_prints_table(read_output, path):
    expected, arguments = jm.make_table(jm.load_results(path)), ("summary", path, "--table")
    assert read_output(*arguments, "--latex") == to_latex(expected)
    assert str(expected.iloc[0, 0]) in read_output(*arguments)
    records = json.loads(read_output(*arguments, "--json"))
    assert [record["mean"] for record in records] == [entry.mean for entry in expected.values.flat]


def test_summary_rejects_option_of_other_report(read_output):
    assert "--rows needs --table" in read_output("summary", RESULTS, "--rows", "model", exit_code=2)
