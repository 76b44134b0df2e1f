"""Every built-in model by name."""

from foldwise.models.base import Model, Prior
from foldwise.models.choice.booster import OptionBooster
from foldwise.models.choice.embeddings import OptionFrozen, OptionStatic
from foldwise.models.choice.encoder import OptionEncoder, OptionLanguageModel
from foldwise.models.choice.linear import OptionLogreg
from foldwise.models.linear.classic import Lda, NaiveBayes, Svm
from foldwise.models.linear.logistic import LogisticRegression, NbSvm
from foldwise.models.neighbours import Neighbours
from foldwise.models.networks.network import Network
from foldwise.models.retrieval.bi_encoder import BiEncoder
from foldwise.models.retrieval.cross_encoder import CrossEncoder, LlmReranker
from foldwise.models.retrieval.embedding_retriever import FrozenRetriever, StaticRetriever
from foldwise.models.retrieval.retriever import Retriever
from foldwise.models.spans.encoder import SpanEncoder
from foldwise.models.spans.trees import SpanTrees
from foldwise.models.static import StaticModel
from foldwise.models.tokens.encoder import TokenEncoder
from foldwise.models.tokens.trees import TokenTrees
from foldwise.models.transformer.encoder import Encoder
from foldwise.models.transformer.frozen import FrozenEncoder
from foldwise.models.transformer.llm import LanguageModel
from foldwise.models.transformer.phrases import AnchorEncoder, PhraseEncoder
from foldwise.models.trees.booster import Booster
from foldwise.models.trees.boosting import LightGbm, XgBoost
from foldwise.models.trees.forest import Forest, Tree
from foldwise.pretrained.backbones import MINILM

CNN_FILTERS = (128, 256, 512)

CATALOGUE: dict[str, Model] = {
    "logreg": LogisticRegression(),
    "nbsvm": NbSvm(),
    "nb": NaiveBayes(),
    "svm": Svm(),
    "lda": Lda(),
    "knn": Neighbours(),
    "tree": Tree(),
    "forest": Forest(),
    "xgboost": XgBoost(),
    "lightgbm": LightGbm(),
    "booster": Booster(),
    "lstm": Network("lstm", sentiment=True),
    "bilstm": Network("bilstm", sentiment=True),
    "cnn": Network("cnn", filters=CNN_FILTERS, kernels=(1, 3, 5), sentiment=True, learning_rate=2e-3, epochs=3),
    "lstm_cnn": Network("lstm_cnn", filters=CNN_FILTERS, kernels=(1, 3, 5), sentiment=True, learning_rate=2e-3),
    "bilstm_cnn": Network("bilstm_cnn", filters=CNN_FILTERS, kernels=(2, 3, 5), sentiment=True, learning_rate=2e-3),
    "bilstm_pool": Network("bilstm_pool", units=60, dense=16),
    "cnn_gru": Network("cnn_gru", filters=(64,), kernels=(3,), cell="gru", units=64),
    "cnn_gru_bn": Network("cnn_gru_bn", filters=(64,), kernels=(5,), cell="gru", units=64),
    "cnn_flat": Network("cnn_flat", filters=(50,), kernels=(8,), pool=2, dense=20, width=16, epochs=3, length_noise=10),
    "rnn": Network("rnn", units=64, dense=10, dropout=0.3),
    "cnn_trigram": Network("cnn_trigram", filters=(24,), kernels=(3,), dense=10, dropout=0.3),
    "bigru": Network("bigru", cell="gru", units=96),
    "bigru_table": Network("bigru", cell="gru", units=96, table=MINILM),
    "static": StaticModel(),
    "frozen": FrozenEncoder(),
    "encoder": Encoder(cuda_graphs=True),
    "llm": LanguageModel(cuda_graphs=True),
    "phrase_encoder": PhraseEncoder(),
    "anchor_encoder": AnchorEncoder(),
    "option_logreg": OptionLogreg(),
    "option_static": OptionStatic(),
    "option_frozen": OptionFrozen(),
    "option_encoder": OptionEncoder(),
    "option_llm": OptionLanguageModel(),
    "option_booster": OptionBooster(),
    "span_trees": SpanTrees(),
    "span_encoder": SpanEncoder(),
    "retriever": Retriever(),
    "static_retriever": StaticRetriever(),
    "frozen_retriever": FrozenRetriever(),
    "bi_encoder": BiEncoder(),
    "cross_encoder": CrossEncoder(),
    "llm_reranker": LlmReranker(),
    "token_trees": TokenTrees(),
    "token_encoder": TokenEncoder(),
    "prior": Prior(),
}
