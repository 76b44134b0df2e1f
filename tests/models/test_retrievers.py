"""The parts of the retrieval models: searches, label features projections and fine-tuning."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import toys
from claims import CORPUS, build_claims, join_keys
from fitting import TEXT_FIELDS, compute_feature_rows
from scipy import sparse

from foldwise.core.ragged import Instances, Ragged
from foldwise.data.records import Records
from foldwise.features.retrieval import search as search_module
from foldwise.features.retrieval.documents import hash_documents
from foldwise.features.retrieval.matches import Matches
from foldwise.features.retrieval.search import search_dense, search_sparse
from foldwise.models.retrieval.bi_encoder import BiEncoder
from foldwise.models.retrieval.candidates import LabelIndex, iter_candidate_blocks
from foldwise.models.retrieval.cross_encoder import CrossEncoder
from foldwise.models.retrieval.embeddings import Embeddings
from foldwise.models.retrieval.fine_tuned import ScoredCandidates
from foldwise.models.retrieval.projections import fit_projections, search_with_projections
from foldwise.pretrained.config import has_transformers
from foldwise.tasks.catalogue import build_task
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.metrics.catalogue import METRICS


@pytest.mark.parametrize("block_cell_count", [50, 10_000])
def test_searches_are_exact_in_blocks_and_pad_missing_matches(block_cell_count, monkeypatch):
    monkeypatch.setattr(search_module, "BLOCK_CELL_COUNT", block_cell_count)
    queries, index = (sparse.random(count, 12, 0.15, "csr", np.float32, count) for count in (30, 40))
    scores = (queries @ index.T).toarray()
    expected = np.where(np.sort(-scores)[:, :5] < 0, np.argsort(-scores)[:, :5], -1)
    assert (expected == -1).any()
    assert np.array_equal(search_sparse(queries, index.T.tocsr(), 5)[0], expected)
    assert np.array_equal(search_dense(queries.toarray(), index.toarray(), 5)[0], expected)


def test_training_candidates_do_not_depend_on_the_labels_of_their_own_group():
    rng, rows, groups = np.random.default_rng(0), np.arange(40), np.arange(40) // 2
    documents, neighbors = (search_dense(rng.random((40, 8)), rng.random((count, 8)), 40) for count in (50, 40))
    search = Matches.from_views([(documents, neighbors)], [1.0]).with_training_rows(40)
    search = replace(search, is_in_corpus=np.full(50, True))

    def describe_first_group(labels):
        index = LabelIndex.from_labels(search, Instances.from_lengths(np.ones(40), labels), groups)
        (block,) = iter_candidate_blocks([search], index, 10, rows[:2], groups)
        return np.column_stack([block.document_ids.ravel(), block.table])

    labels = rng.integers(50, size=40)
    top_documents = describe_first_group(labels)[[0, 10], 0].astype(int)
    assert np.array_equal(describe_first_group(np.r_[top_documents, labels[2:]]), describe_first_group(labels))
    assert not np.array_equal(describe_first_group(np.roll(labels, 2)), describe_first_group(labels))


def test_projections_learn_a_mapping_that_extends_to_unseen_documents():
    rng = np.random.default_rng(0)
    documents, labels = rng.normal(size=(300, 8)), np.r_[rng.integers(200, size=1000), 200:300]
    mixing = np.eye(8) + rng.normal(0, 0.4, (8, 8))
    embeddings = Embeddings((documents[labels] @ mixing)[:, None].astype(np.float16), documents.astype(np.float16))
    relevant, mined_ids = Instances.from_lengths(np.ones(1000), labels[:1000]), rng.integers(300, size=(1000, 5))

    def compute_accuracy(row_count):
        rows = np.arange(row_count)
        projections = fit_projections(embeddings[rows], relevant[rows], mined_ids[rows], 40, seed=0)
        return np.mean(search_with_projections(projections, embeddings[1000:], 1)[0][:, 0] == labels[1000:])

    assert compute_accuracy(0) < 0.6 < 0.9 < compute_accuracy(1000)


def test_posting_budget_skips_frequent_terms_and_rescoring_restores_them():
    index = sparse.csr_matrix(np.float32([[4, 1, 1, 1], [0, 1, 0.5, 0], [0, 0, 0, 0]]))
    queries = sparse.csr_matrix(np.float32([[1, 1, 0], [1, 0, 1]]))
    for rescore, expected in ((False, [1, 0.5]), (True, [2, 1.5])):
        ids, scores = search_sparse(queries, index, 2, posting_budget=3, rescore=rescore)
        assert (ids[0].tolist(), scores[0].tolist()) == ([1, 2], expected)
        assert ids[1, 0] == 0  # its only known term exceeds the budget


def build_problem(model):
    train = join_keys(build_claims(140, max_label_count=2))
    columns = LabelColumns([pl.Series("evidence", train.evidence.tolist())], "toy", tuple(CORPUS.doc_id))
    records = Records(
        TEXT_FIELDS, pl.DataFrame({"text": train.claim.tolist()}), corpus=pl.Series(CORPUS.abstract.tolist())
    )
    inputs = tuple(compute_feature_rows(feature, records) for feature in model.get_input_features())
    return inputs, build_task(columns, METRICS["map@3"], "retrieval").read_target(columns), METRICS["map@3"]


def test_negatives_exclude_relevant_documents_and_calibration_uses_held_out_queries(tiny_encoder, monkeypatch):
    calls = {}

    def record_training(self, queries):
        calls["training"] = queries
        return {}

    def score_randomly(self, texts, logits):
        calls["calibration"], indices = texts, np.arange(len(logits.values))
        return ScoredCandidates(logits, indices, np.random.default_rng(0).normal(size=(len(indices), 1)))

    monkeypatch.setattr(CrossEncoder, "_fit_network", record_training)
    monkeypatch.setattr(CrossEncoder, "_score_candidates", score_randomly)
    model = CrossEncoder(name=tiny_encoder).bind_fields(TEXT_FIELDS)
    inputs, target, metric = build_problem(model)
    model.fit(inputs, target, metric)
    training = calls["training"]
    assert training.negatives.lengths.min() >= model.reranked - 2
    assert not np.isin(training.negatives.keys, training.relevant.keys).any()
    assert set(training.texts.queries["text"]).isdisjoint(calls["calibration"].queries["text"])
    assert target.compute_tuned_metric(metric, model.predict(inputs)) > 0.9  # the random scores get little weight


@pytest.mark.slow
@pytest.mark.skipif(not has_transformers(), reason="needs the transformers extra")
def test_torch_bi_encoder_learns_synonyms_and_embeds_added_documents(tiny_encoder):
    words, rng = np.array(toys.FILLER[:12]), np.random.default_rng(0)
    labels, metric = rng.integers(6, size=100), METRICS["map@3"]
    queries = pl.DataFrame({"text": [f"{words[label]} {rng.choice(np.ravel(toys.CUES))}" for label in labels]})
    records = Records(TEXT_FIELDS, queries, corpus=pl.Series(words[6:]))
    columns = LabelColumns([pl.Series("key", labels).cast(pl.String)], "toy", tuple("012345"))
    model = BiEncoder(name=tiny_encoder, epochs=6, learning_rate=0.005).bind_fields(TEXT_FIELDS)
    inputs = tuple(compute_feature_rows(feature, records) for feature in model.get_input_features())
    model.fit(inputs, build_task(columns, metric, "retrieval").read_target(columns), metric)

    corpus = pl.Series([None, *words[7:], words[6]])  # the first document moves to a new index
    texts = replace(inputs[-1], documents=corpus, document_hashes=hash_documents(corpus))
    candidates = Ragged(np.zeros((300, 1)), Instances.from_lengths(np.full(100, 3), np.tile([1, 2, 3], 100)))
    scored = model._score_candidates(texts, candidates)
    best = scored.logits.instances.ids[scored.logits.instances.select_top_k(scored.features[:, 0], 1)[:, 0]]
    assert np.mean(best == np.where(labels, labels, 6)) > 0.9
