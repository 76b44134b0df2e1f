import numpy as np
import pytest
from fitting import fit_feature
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

from foldwise.features.sparse.ngrams import CharNgrams, WordNgrams
from foldwise.features.sparse.term_matrix import TermMatrix
from foldwise.features.tokenized.words import Tokens


@pytest.mark.slow
@given(
    st.lists(
        st.lists(st.sampled_from(["ab", "abc", "b", "cab"]), min_size=1, max_size=6).map(" ".join),
        min_size=2,
        max_size=8,
    )
)
def test_ngrams_match_scikit_learn(texts):
    words = TfidfVectorizer(ngram_range=(1, 3), sublinear_tf=True, token_pattern=r"\S+")
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 3), use_idf=False, norm=None)
    for feature, vectorizer in [
        (WordNgrams(Tokens(), (1, 3), 1), words),
        (CharNgrams(Tokens(), (2, 3), 1, "counts"), characters),
    ]:
        actual, expected = fit_feature(feature, texts)[1].to_csr(), vectorizer.fit_transform(texts)
        np.testing.assert_allclose((actual @ actual.T).toarray(), (expected @ expected.T).toarray(), atol=1e-4)


@pytest.mark.parametrize("ngram_class", [WordNgrams, CharNgrams])
def test_block_size_does_not_change_counts(ngram_class, monkeypatch):
    texts = ["", "a bc a", "bc", "", "", "d a bc a bc e", "a", ""]
    expected = fit_feature(ngram_class(Tokens(), (1, 4)), texts)[1].to_csr()
    monkeypatch.setattr("foldwise.features.tokenized.sequences.BLOCK_TOKEN_COUNT", 2)
    np.testing.assert_array_equal(
        fit_feature(ngram_class(Tokens(), (1, 4)), texts)[1].to_csr().toarray(), expected.toarray()
    )


def test_concatenated_term_matrices_match_the_dense_matrix():
    blocks = [
        fit_feature(ngram_class(Tokens(), (1, 2), 1), ["a bc", "bc d a", ""])[1]
        for ngram_class in (WordNgrams, CharNgrams)
    ]
    columns = np.array([1, 4, blocks[0].column_count, blocks[0].column_count + 3])
    terms, dense = (
        TermMatrix.concatenate_columns(blocks).select_columns(columns),
        np.hstack([block.to_csr().toarray() for block in blocks])[:, columns],
    )
    np.testing.assert_allclose(terms.to_csr().toarray(), dense)
    np.testing.assert_allclose(terms @ np.arange(4.0), dense @ np.arange(4.0), rtol=1e-6)
    np.testing.assert_allclose(terms.multiply_transposed(np.arange(3.0)), np.arange(3.0) @ dense, rtol=1e-6)


def test_character_tfidf_matches_scikit_learn_when_words_share_no_ngram():
    """Sublinear TF and document frequencies are computed per word, which is exact if words share no n-gram."""
    texts = ["abc abc de", "de fgh", "abc", "fgh fgh fgh ij de"]
    actual = fit_feature(CharNgrams(Tokens(), (2, 4), 1), texts)[1].to_csr()
    expected = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True).fit_transform(texts)
    np.testing.assert_allclose((actual @ actual.T).toarray(), (expected @ expected.T).toarray(), atol=1e-5)


@pytest.mark.parametrize("ngram_class", [WordNgrams, CharNgrams])
@pytest.mark.parametrize("texts", [[""], ["", " "], ["a"], ["a", "", "b"]])
def test_empty_and_one_word_texts_give_valid_matrices(ngram_class, texts):
    feature = ngram_class(Tokens(), (2, 5))
    state, rows = fit_feature(feature, texts)
    assert rows.to_csr().shape[0] == len(texts)
    assert feature.transform(state, fit_feature(Tokens(), [""])[1]).to_csr().nnz == 0
