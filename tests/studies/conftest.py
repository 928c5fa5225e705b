import pytest
from fixed_inputs import unrendered_figures
from matplotlib.figure import Figure

SAVE, DRAW = Figure.savefig, Figure.draw


@pytest.fixture(scope="module", autouse=True)
def undrawn_figures():
    """Figures are built, and their files left empty: laying them out is most of a small study."""
    with pytest.MonkeyPatch.context() as patch, unrendered_figures():
        patch.setattr(Figure, "draw", lambda *_: None)  # Seaborn draws to measure labels.
        yield


@pytest.fixture
def rendered_figures(monkeypatch):
    monkeypatch.setattr(Figure, "savefig", SAVE)
    monkeypatch.setattr(Figure, "draw", DRAW)
