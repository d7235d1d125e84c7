"""The plot in the manual shows the figures of its table."""

from benchmarks import plots


def test_the_plot_is_up_to_date():
    assert plots.PLOT.read_text("utf-8") == plots.plot(), "Run `python -m benchmarks.plots`."
