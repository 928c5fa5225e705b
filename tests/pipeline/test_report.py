import pandas as pd

from probegeom.pipeline.reporting.page import Report
from probegeom.pipeline.reporting.style import new_figure


def test_users_text_stays_text(tmp_path):
    awkward = r"<b>$5 or $\frac & 数据"
    report = Report(tmp_path, awkward)
    figure, (axis,) = new_figure(3, 2)
    axis.set_title(awkward)
    report.figure(f"../{awkward}", figure, awkward)
    report.table([{awkward: awkward}], folded=awkward)
    report.save(awkward)
    page = (tmp_path / "report.html").read_text()
    assert "<b>" not in page
    assert page.count("&lt;b&gt;") == 8
    assert sorted(path.suffix for path in (tmp_path / "figures").iterdir()) == [".pdf", ".png"]


def test_a_spreadsheet_runs_no_cell_and_numbers_keep_their_sign(tmp_path):
    report = Report(tmp_path, "")
    report.csv("table.csv", pd.DataFrame({"name": ["=1+1", "plain"], "value": [-0.5, 2]}))
    report.csv("table.csv", pd.DataFrame({"name": ["@x"], "value": [1]}))
    assert (tmp_path / "table.csv").read_text() == "name,value\n'=1+1,-0.5\nplain,2\n'@x,1\n"
