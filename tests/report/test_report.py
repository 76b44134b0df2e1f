import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import toys
from shifted import IS_TEST, build_competition, draw_groups, draw_integers, generate_rows

import foldwise
from foldwise.data.adapters import find_competition
from foldwise.data.dataset import load_dataset
from foldwise.report.cards import describe_leaderboard
from foldwise.store.uploads import Upload, record_upload

UNESCAPED_TEXT = "<script>alert(1)</script> $x^$ 😀 مرحبا \x07"


@pytest.mark.slow
def test_report_without_runs_has_only_data_sections(toy):
    titles = set(foldwise.make_report("toy").figures)
    assert {
        "Label counts",
        "Words per text",
        "t-SNE map",
        "Word cloud: label 1",
        "Most frequent n-grams: label 0",
    } <= titles
    assert "Models" not in titles
    assert not Path("runs").exists()


@pytest.mark.slow
@pytest.mark.parametrize("task", toys.TASKS)
def test_every_task_has_a_report(task):
    competition = foldwise.from_frames(
        toys.make_frame(task),
        toys.make_frame(task, 80, 1)[["id", "text"]],
        task=task,
        target=list(toys.make_frame(task).columns[2:]),
        metric="qwk" if task == "ordinal" else None,
    )
    run = foldwise.cv(competition, models="logreg,tree", folds=2, jobs=1)
    report = foldwise.make_report(competition)
    assert {row[0]: row[1] for row in report.figures["Models"].rows} == run.table().score[:2].to_dict()
    charts = [figure for figure in report.figures.values() if hasattr(figure, "_repr_svg_")]
    assert len(charts) > 10
    assert all(ElementTree.fromstring(chart._repr_svg_()).tag.endswith("svg") for chart in charts)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
@pytest.mark.usefixtures("no_workers")
def test_page_renders_in_browser_without_errors_or_requests():
    from playwright.sync_api import sync_playwright

    train = toys.make_frame("multiclass")
    train["label"] = train.label.replace("blue", UNESCAPED_TEXT)
    train.loc[0, ["text", "label"]] = f"red crimson red {UNESCAPED_TEXT}", "green"
    competition = foldwise.from_frames(train, text="text", target="label")
    run = foldwise.cv(competition, models="logreg,cnn_trigram", folds=2, jobs=1)
    path = foldwise.make_report(competition).save("report.html").resolve()
    assert path.stat().st_size < 5e6

    events = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            viewport={"width": 375, "height": 700}
        )
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda payload: events.append(payload))
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or events.append(request))
        page.goto(path.as_uri())
        assert page.inner_text("#score") == f"{run.score:.4f}"
        assert f"{run.manifest.results.by_model['logreg'].score:.4f}" in page.inner_text("table[aria-label=Models]")
        assert "red <script>alert(1)</script> $x^$ 😀" in page.inner_text("table[aria-label^=Most]")
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert events == []


@pytest.mark.slow
@pytest.mark.usefixtures("without_data_sections")
def test_error_tables_have_ids_fields_groups_and_categories():
    train = toys.make_frame().assign(shop=["north", "south", "east"] * 100, seller=[f"s{i // 30}" for i in range(300)])
    is_south = train.shop == "south"
    train.loc[is_south & (train.index % 2 == 0), "label"] ^= 1
    competition = foldwise.from_frames(
        train, text="text", target="label", id="id", categories="shop", group="seller", metric="accuracy"
    )
    foldwise.cv(competition, models="nb")
    figures = foldwise.make_report(competition).figures
    row_id, text, side_fields, label, _ = figures["Most confident mistakes"].rows[0]
    row = train.set_index("id").loc[row_id]
    assert (text, side_fields, label) == (row.text, f"shop: south; seller: {row.seller}", str(row.label))
    (worst, score, row_count), *_, best = figures["Score by shop"].rows
    assert (worst, row_count) == ("south", "100")
    assert score < 0.6 < 0.9 < best[1]
    assert len(figures["Score by seller"].rows) == 10


def test_leaderboard_card_compares_only_public_score(toy):
    competition = replace(find_competition("toy"), leaderboard={"winner": 0.9})
    run = foldwise.cv(competition, models="nb", folds=2)
    dataset = load_dataset(competition, toys.FILES)
    assert "not comparable" in describe_leaderboard(dataset, run)[0]
    record_upload(run.directory.parent, Upload(run=run.id, cv=run.score, reference=1, score=0.85))
    assert describe_leaderboard(dataset, run) == [
        "This run's public score is 0.8500.",
        "winner: 0.9000; that is 0.0500 better.",
    ]


@pytest.mark.slow
@pytest.mark.usefixtures("without_data_sections")
def test_permutation_importance_ranks_a_predictive_column_above_noise():
    train = toys.make_frame(row_count=600).assign(price=np.arange(600) % 7, noise=np.arange(600) % 11)
    train["label"] += train.price
    competition = foldwise.from_frames(train, text="text", target="label", numbers="price,noise", metric="rmse")
    foldwise.cv(competition, models="logreg,booster", folds=2)
    price, noise = foldwise.make_report(competition).figures["What the side columns add"].rows
    assert (price[0], noise[0]) == ("price", "noise")
    assert price[2] > 1 > 0.1 > abs(noise[2])


@pytest.mark.slow
@pytest.mark.usefixtures("without_data_sections")
def test_each_shifted_column_has_a_chart():
    authors = draw_groups(60, seed=1)
    votes = np.where(IS_TEST, -1, draw_integers(9, seed=2))
    competition = build_competition(
        generate_rows(authors % 2, author_id=authors, votes=votes, age=draw_integers(50, seed=3))
    )
    run = foldwise.cv(replace(competition, group="", match_test=False), models="prior", folds=2)
    report = foldwise.make_report(competition)
    charts = {title: chart for title, chart in report.figures.items() if title.startswith("Train against test")}
    assert sorted(charts) == ["Train against test: author_id", "Train against test: votes"]
    assert "&lt; 0" in charts["Train against test: votes"].svg
    messages = " ".join(report.cards["Test against training rows"])
    assert "votes: '-1' in 100% of the test rows" in messages
    assert f"Run {run.id} keeps the folds and columns that it was trained with" in messages
