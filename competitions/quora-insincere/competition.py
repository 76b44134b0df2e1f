from foldwise import Competition, Rules

NETWORK = {"units": 64, "dropout": None}  # None derives the dropout from the row count
# A wide pointwise convolution over the frozen vectors learns word classes, which generalise to unseen words.
WIDE = NETWORK | {"filters": (256,), "kernels": (1,), "lowercase": False, "learning_rate": 3e-3, "weight_decay": 0.1}
LSTM = NETWORK | {"cell": "lstm", "sentiment": True}
TUNED = NETWORK | {"embedding": "tuned", "epochs": 2, "learning_rate": 5e-3}
FAST = {"logreg": {}, "nbsvm": {}}
STANDARD = FAST | {"nb": {}, "wide=bigru": WIDE, "tuned=bigru": TUNED, "plain_lstm=bigru": LSTM}
LARGE = {"wide_lstm=bigru": WIDE | {"cell": "lstm"}, "large=bigru": WIDE | {"units": 128, "epochs": 6}}
EXTERNAL = {"frozen": {"name": "intfloat/e5-base-v2"}, "encoder": {"epochs": 1}}  # only with --allow-external
BEST = STANDARD | LARGE | EXTERNAL

competition = Competition(
    name="quora-insincere",
    aliases=("quora",),
    slug="quora-insincere-questions-classification",
    id="qid",
    text="question_text",
    target="target",
    metric="f1",
    header=("qid", "prediction"),
    vectors=("glove.840B.300d.txt", "paragram_300_sl999.txt"),
    rules=Rules(pretrained=False, kernel_only=True, cpu_hours=6, gpu_hours=2),
    presets={"fast": FAST, "standard": STANDARD, "best": BEST},
    leaderboard={"winner": 0.7132, "gold": 0.7077, "bronze": 0.7024},
    full_rows=1_306_122,
)
