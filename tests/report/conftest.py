import pytest


@pytest.fixture
def without_data_sections(monkeypatch):
    """Skip the word clouds and projections, which take most of a small report's time."""
    monkeypatch.setattr("foldwise.report.page.build_data_sections", lambda dataset, statistics: [])
