import pytest
from matplotlib.figure import Figure

SAVE, DRAW = Figure.savefig, Figure.draw


@pytest.fixture(scope="module", autouse=True)
def unrendered_figures():
    """Figures are built, and their files left empty: laying them out is most of a small study."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Figure, "savefig", lambda _, path, **__: path.touch())
        patch.setattr(Figure, "draw", lambda *_: None)  # Seaborn draws to measure labels.
        yield


@pytest.fixture
def rendered_figures(monkeypatch):
    monkeypatch.setattr(Figure, "savefig", SAVE)
    monkeypatch.setattr(Figure, "draw", DRAW)
