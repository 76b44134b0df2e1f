"""The real `kaggle` client against a fake server on the loopback interface."""

import io
import json
import os
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from toys import run_cli, run_cli_json

import foldwise
from foldwise.kaggle import client


class FakeKaggleHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        call = self.path.rpartition("/")[2].partition("?")[0]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.calls[call] = json.loads(body) if self.command == "POST" else body
        reply = self.server.replies[call]
        reply = reply.pop(0) if isinstance(reply, list) else reply
        if isinstance(reply, threading.Event):  # a request that gets no response
            reply.wait()
            return
        reason = {}
        if isinstance(reply, tuple):
            reply, reason = reply[0], {"error": {"code": reply[0], "message": reply[1]}}
        status = reply if isinstance(reply, int) else 302 if isinstance(reply, str) else 200
        content = reply if isinstance(reply, bytes) else json.dumps(reply if status == 200 else reason).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/zip" if isinstance(reply, bytes) else "application/json")
        self.send_header("Content-Length", str(len(content)))
        if status == 302:
            self.send_header("Location", reply)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def kaggle(toy, in_process_commands, monkeypatch):
    """The fake server. `replies` holds each endpoint's response, or a list of them; `calls` its last request."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), FakeKaggleHandler)
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as files:
        for file in Path("files").iterdir():
            files.write(file, file.name)
    outputs = [{"fileName": name, "url": f"http://localhost/{name}"} for name in ("submission.csv", "summary.json")]
    server.calls = {}
    server.replies = {
        "DownloadDataFiles": "http://localhost/toy.zip",
        "toy.zip": archive.getvalue(),
        "SaveKernel": {"versionNumber": 3},
        "GetKernelSessionStatus": [{"status": "RUNNING"}, {"status": "COMPLETE"}],
        "ListKernelSessionOutput": {"files": outputs, "log": json.dumps([{"data": "MemoryError in fold 2\n"}])},
        "submission.csv": b"qid,prediction\n",
        "summary.json": b'{"score": 0.68}',
        "GetCompetition": {"isKernelsSubmissionsOnly": False},
        "GetSubmissionLimits": {"numAllowedNow": 5},
        "StartSubmissionUpload": {"token": "t", "createUrl": "http://localhost/blob"},
        "blob": {},
        "CreateSubmission": {"ref": 41},
        "CreateCodeSubmission": {"ref": 41},
        "ListSubmissions": {
            "submissions": [
                {"ref": 40, "status": "COMPLETE", "publicScore": "0.1"},
                {"ref": 41, "status": "COMPLETE", "publicScore": "0.7"},
            ]
        },
    }
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    proxy = f"http://127.0.0.1:{server.server_port}"
    environment = {"KAGGLE_API_ENVIRONMENT": "LOCALHOST", "http_proxy": proxy, "https_proxy": proxy}
    for name, value in (environment | {"KAGGLE_USERNAME": "me", "KAGGLE_KEY": "fake"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(client, "INITIAL_BACKOFF_SECONDS", 0.01)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()


@pytest.mark.slow
def test_submit_downloads_missing_data_and_uploads_nothing(kaggle):
    Path("competitions/toy/data-folder.txt").unlink()
    run_cli("submit", "toy", "--models", "nb")
    assert Path("data/toy/train.csv").read_bytes() == Path("files/train.csv").read_bytes()
    assert set(kaggle.calls) == {"DownloadDataFiles", "toy.zip"}


def test_interrupted_download_leaves_no_partial_data(kaggle):
    archive = kaggle.replies["toy.zip"]
    kaggle.replies["toy.zip"] = [archive[:5000], archive]
    assert "damaged" in run_cli("download", "toy", "--data", "new", code=1).stderr
    assert list(Path("new").iterdir()) == []
    run_cli("download", "toy", "--data", "new")
    assert len(list(Path("new").iterdir())) == 3


def test_public_score_is_recorded_with_cv_score(kaggle):
    run = foldwise.submit("toy", models="nb")
    assert run_cli_json("upload", "toy") == {"run": run.id, "cv": run.score, "reference": 41, "score": 0.7}
    assert kaggle.calls["blob"] == run.submission.read_bytes()
    assert run_cli_json("runs", "toy")["runs"][0]["leaderboard"] == [0.7]


@pytest.mark.slow
def test_kernel_is_pushed_polled_fetched_and_submitted(kaggle):
    run_cli("kernel", "quora")
    assert not kaggle.calls
    assert "--push" in run_cli("upload", "quora", code=2).stderr
    pushed = run_cli_json("kernel", "quora", "--push")
    sent = kaggle.calls["SaveKernel"]
    assert (sent["slug"], sent["isPrivate"], sent.get("enableInternet", False)) == (pushed["kernel"], True, False)
    versions = [kaggle.calls[call]["versionLabel"] for call in ("GetKernelSessionStatus", "ListKernelSessionOutput")]
    assert versions == ["v3", "v3"]
    assert Path(pushed["submission"]).read_bytes() == b"qid,prediction\n"
    uploaded = run_cli_json("upload", "quora")
    assert (uploaded["cv"], uploaded["score"], kaggle.calls["CreateCodeSubmission"]["kernelVersion"]) == (0.68, 0.7, 3)


def push_kernel(name="quora"):
    return foldwise.push_kernel(name, foldwise.build_kernel(name, preset="fast"))


def upload_sample():
    return foldwise.upload("toy", "files/sample_submission.csv")


def download_toy():
    return foldwise.download("toy")


@pytest.mark.parametrize(
    ("replies", "command", "is_usage_error", "message"),
    [
        ({"DownloadDataFiles": 401}, download_toy, True, "did not accept the credentials"),
        ({"DownloadDataFiles": 403}, download_toy, True, "Accept the rules"),
        (
            {"SaveKernel": (403, "Verify your phone to use a GPU")},
            push_kernel,
            True,
            "Verify your phone to use a GPU.$",
        ),
        ({"GetKernelSessionStatus": (403, "Account locked")}, push_kernel, True, "Account locked"),
        ({"GetCompetition": {"isKernelsSubmissionsOnly": True}}, upload_sample, True, "not a file"),
        ({"DownloadDataFiles": 404}, download_toy, True, "slug"),
        ({"SaveKernel": {"error": "title in use"}}, push_kernel, False, "title in use"),
        ({"SaveKernel": {"invalidCompetitionSources": ["q"]}}, push_kernel, True, "dropped the competition"),
        ({"SaveKernel": {"invalidDatasetSources": ["me/w"]}}, push_kernel, True, "dropped the attachments me/w"),
        ({"GetKernelSessionStatus": {"status": "ERROR"}}, push_kernel, False, "MemoryError in fold 2"),
        ({"ListKernelSessionOutput": {"files": []}}, push_kernel, False, "without a submission.csv"),
        ({"GetSubmissionLimits": {"numAllowedNow": 0, "numToday": 5}}, upload_sample, True, "daily limit.* with 5"),
        (
            {"GetSubmissionLimits": {"numToday": 1, "numTotal": 90, "limitedByTotal": True}},
            upload_sample,
            True,
            "total.* 90",
        ),
        ({"blob": 400}, upload_sample, False, "did not accept the submission"),
        (
            {"ListSubmissions": {"submissions": [{"ref": 41, "status": "ERROR", "errorDescription": "bad id"}]}},
            upload_sample,
            False,
            "bad id",
        ),
    ],
)
def test_each_failure_has_specific_message(kaggle, replies, command, is_usage_error, message):
    kaggle.replies |= replies
    with pytest.raises(foldwise.FoldwiseError, match=message) as failure:
        command()
    assert isinstance(failure.value, foldwise.UsageError) == is_usage_error


def test_user_without_team_can_submit(kaggle):
    kaggle.replies["GetSubmissionLimits"] = {}  # all counts are zero
    assert upload_sample()["score"] == 0.7


def test_missing_credentials_fail_before_any_request(kaggle, monkeypatch):
    monkeypatch.delenv("KAGGLE_KEY")
    assert "No Kaggle credentials" in run_cli("download", "toy", code=2).stderr
    assert not kaggle.calls


def test_rejected_submission_does_not_block_next_upload(kaggle):
    kaggle.replies["CreateSubmission"] = [{"ref": 40}, {"ref": 41}]
    kaggle.replies["ListSubmissions"]["submissions"][0]["status"] = "ERROR"
    with pytest.raises(foldwise.FoldwiseError, match="could not score"):
        upload_sample()
    assert upload_sample()["score"] == 0.7


def test_token_file_counts_as_credentials():
    assert not client.has_credentials()
    (token := Path("home/.kaggle/access_token.txt")).parent.mkdir(parents=True)
    token.write_text("fake")
    assert client.has_credentials()


@pytest.mark.slow
@pytest.mark.parametrize("is_kernel_only", [False, True])
def test_upload_sends_latest_submission_or_kernel(kaggle, is_kernel_only):
    kaggle.replies["GetCompetition"] = {"isKernelsSubmissionsOnly": is_kernel_only}
    foldwise.submit("toy", models="prior")
    push_kernel("toy")
    assert foldwise.upload("toy")["version"] == 3
    assert ("CreateCodeSubmission" in kaggle.calls) == is_kernel_only
    assert kaggle.calls.get("blob") == (None if is_kernel_only else b"qid,prediction\n")

    foldwise.build_kernel("toy", models="prior")
    with pytest.raises(foldwise.UsageError, match="--push"):
        foldwise.upload("toy")

    run = foldwise.submit("toy", models="prior")
    if not is_kernel_only:
        assert foldwise.upload("toy")["run"] == run.id
        assert kaggle.calls["blob"] == run.submission.read_bytes()


def test_polling_retries_after_server_errors_and_timeouts(kaggle, monkeypatch):
    monkeypatch.setattr(client, "REQUEST_TIMEOUT_SECONDS", 1)
    release = threading.Event()
    kaggle.replies["GetKernelSessionStatus"] = [{"status": "RUNNING"}, 503, 500, {"status": "COMPLETE"}]
    kaggle.replies["ListSubmissions"] = [502, release, *[kaggle.replies["ListSubmissions"]] * 9]
    assert push_kernel()["cv"] == 0.68
    assert foldwise.upload("quora")["score"] == 0.7
    release.set()


@pytest.mark.slow
def test_wait_resumes_after_outage(kaggle, monkeypatch):
    for name in ("LONG_RETRY_SECONDS", "SCORING_TIMEOUT_SECONDS"):
        monkeypatch.setattr(client, name, 0)
    kaggle.replies["GetKernelSessionStatus"] = [503, {"status": "COMPLETE"}]
    kaggle.replies["ListSubmissions"] = [503, kaggle.replies["ListSubmissions"]]
    with pytest.raises(foldwise.FoldwiseError, match="foldwise wait quora"):
        push_kernel()
    assert foldwise.wait("quora")["kernel"]["cv"] == 0.68
    assert foldwise.upload("quora")["score"] is None
    assert "0.7 (CV 0.6800)" in run_cli("wait", "quora").stdout
    assert foldwise.uploads("quora")[0].score == 0.7


@pytest.mark.slow
def test_late_result_does_not_replace_later_push(kaggle, monkeypatch):
    kaggle.replies |= {"SaveKernel": [{"versionNumber": 3}, {"versionNumber": 4}]}
    monkeypatch.setattr(
        client.KaggleClient, "wait_for_kernel", lambda _, kernel, version: version == 3 and push_kernel()
    )
    assert push_kernel()["version"] == 3
    assert foldwise.upload("quora")["version"] == 4


def test_gpu_is_requested_by_machine_shape(kaggle):
    foldwise.push_kernel("quora", foldwise.build_kernel("quora", gpu=True))
    assert kaggle.calls["SaveKernel"]["machineShape"] == "NvidiaTeslaT4"


@pytest.mark.slow
def test_missing_slug_does_not_default_to_adapter_name(kaggle):
    foldwise.new("nick", "files", metric="f1")
    for command in (foldwise.build_kernel, foldwise.download):
        with pytest.raises(foldwise.UsageError, match="no slug"):
            command("nick")
    foldwise.push_kernel("nick", foldwise.build_kernel("nick", preset="fast", slug="real-name"))
    assert kaggle.calls["SaveKernel"]["competitionDataSources"] == ["real-name"]
    foldwise.upload("nick")
    assert kaggle.calls["CreateSubmission"]["competitionName"] == "real-name"


@pytest.mark.slow
def test_dataset_is_ready_before_kernel_is_pushed(kaggle):
    ready, pending = {"status": "READY"}, {"status": "BLOBS_RECEIVED"}
    kaggle.replies |= {
        "StartBlobUpload": {"token": "t", "createUrl": "http://localhost/store.zip"},
        "store.zip": {},
        "CreateDataset": {"status": "ok"},
        "CreateDatasetVersion": {"status": "ok"},
        "GetDatasetStatus": [403, 403, 404, pending, ready],
        "GetDataset": {"currentVersionNumber": 1},
        "GetKernelSessionStatus": {"status": "COMPLETE"},
    }
    run = foldwise.cv("toy", models="logreg", folds=2)
    directory = foldwise.build_kernel("toy", run=run)
    foldwise.push_kernel("toy", directory)
    assert kaggle.replies["GetDatasetStatus"] == []
    assert (kaggle.calls["CreateDataset"]["slug"], kaggle.calls["CreateDataset"]["isPrivate"]) == (
        "foldwise-toy-run",
        True,
    )
    assert kaggle.calls["SaveKernel"]["datasetDataSources"] == ["me/foldwise-toy-run"]
    assert f"{run.id}/run.json" in zipfile.ZipFile(io.BytesIO(kaggle.calls["store.zip"])).namelist()
    foldwise.upload("toy")
    assert run.summary()["leaderboard"] == [0.7]

    # The previous version is reported as ready until the new one has been processed.
    kaggle.replies |= {"GetDatasetStatus": ready, "GetDataset": [{"currentVersionNumber": n} for n in (1, 1, 1, 2)]}
    foldwise.push_kernel("toy", directory)
    assert kaggle.replies["GetDataset"] == []
    assert "CreateDatasetVersion" in kaggle.calls

    del kaggle.calls["SaveKernel"]
    kaggle.replies |= {"GetDatasetStatus": [ready, {"status": "FAILED"}], "GetDataset": {"currentVersionNumber": 2}}
    with pytest.raises(foldwise.FoldwiseError, match="could not unpack"):
        foldwise.push_kernel("toy", directory)
    assert "SaveKernel" not in kaggle.calls


@pytest.mark.slow
def test_upload_sends_last_submission_from_any_path_or_later_edit(kaggle):
    default_path = foldwise.submit("toy", models="prior").submission
    best = foldwise.submit("toy", models="nb", out="best.csv")
    assert foldwise.upload("toy")["run"] == best.id
    assert kaggle.calls["blob"] == Path("best.csv").read_bytes()
    default_path.write_text("id,label\nedited,1\n")
    os.utime(default_path, (time.time() + 5,) * 2)
    foldwise.upload("toy")
    assert kaggle.calls["blob"] == default_path.read_bytes()
