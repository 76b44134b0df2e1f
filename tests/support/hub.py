"""A fake model hub on the loopback interface, which serves one directory as any repository."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def serve_hub(revisions, error_codes=None):
    """Yield the endpoint and the list of requested files.

    `revisions` maps commits to directories, and its last entry is `main`. `error_codes` maps repositories that
    respond with status 401 to the hub's error code.
    """
    requested_files = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            repository, _, path = self.path.removeprefix("/").partition("/resolve/")
            revision, _, filename = path.partition("/")
            commit = revision if revision in revisions else list(revisions)[-1]
            file, error_code = revisions[commit] / filename, (error_codes or {}).get(repository)
            requested_files.append(filename)
            content = file.read_bytes() if file.is_file() and not error_code else b""
            self.send_response(401 if error_code else 200 if content else 404)
            if not content:
                self.send_header("X-Error-Code", error_code or "EntryNotFound")
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requested_files
        server.shutdown()
