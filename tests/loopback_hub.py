"""The parts of the Hub's HTTP API that its client uses, served on loopback from a dictionary."""

import base64
import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}  # "OWNER/REPO" or "datasets/OWNER/REPO" -> {path: bytes}
        self.private = {}
        self.revisions = set()  # that clients asked for
        self.busy = []  # statuses with which to answer the next requests
        self.sent = 0  # bytes of files

    def commit(self, repo):
        return hashlib.sha1(repr(sorted(self.repos[repo].items())).encode()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, body, status=200, headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if hub.busy:
            return self.reply({"error": "busy"}, hub.busy.pop(0))
        if path == "/api/repos/create":
            return self.create(json.loads(body))
        if path == "/api/validate-yaml":
            return self.reply({})
        api = re.fullmatch(
            r"/api/(?:models/|(datasets/))([^/]+/[^/]+)/?([^/]*)/?([^/]*)/?(.*)", path
        )
        file = re.fullmatch(r"/(datasets/)?([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)", path)
        kind, name, action, revision, rest = (api or file).groups("") if api or file else [""] * 5
        if (repo := kind + name) not in hub.repos:
            return self.reply({"error": "not found"}, 404, {"X-Error-Code": "RepoNotFound"})
        files = hub.repos[repo]
        commit = revision if len(revision) == 40 else hub.commit(repo)
        hub.revisions.add(revision)
        listing = [
            {"type": "file", "path": p, "size": len(c), "oid": "0"} for p, c in files.items()
        ]
        if action == "resolve":
            return self.file(files.get(rest), commit)
        if action == "tree":
            return self.reply([entry for entry in listing if entry["path"].startswith(rest)])
        if action == "paths-info":
            asked = json.loads(body) if body.startswith(b"{") else parse_qs(body.decode())
            return self.reply([entry for entry in listing if entry["path"] in asked["paths"]])
        if action == "preupload":
            mode = {"uploadMode": "regular", "shouldIgnore": False}
            return self.reply({"files": [entry | mode for entry in json.loads(body)["files"]]})
        if action == "commit":
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            commit = hub.commit(repo)
            return self.reply(
                {"commitUrl": f"{hub.url}/{repo}/commit/{commit}", "commitOid": commit}
            )
        return self.reply(
            {"id": name, "sha": commit, "siblings": [{"rfilename": p} for p in files]}
        )

    do_HEAD = do_POST = do_GET

    def create(self, request):
        repo = f"{request['organization']}/{request['name']}"
        status = 409 if repo in self.server.repos else 200
        self.server.repos.setdefault(repo, {})
        private = request.get("private") or request.get("visibility") == "private"
        self.server.private.setdefault(repo, private)
        self.reply({"url": f"{self.server.url}/{repo}"}, status)

    def file(self, content, commit):
        headers = {"X-Repo-Commit": commit}
        if content is None:
            return self.reply(b"", 404, headers | {"X-Error-Code": "EntryNotFound"})
        headers["ETag"] = f'"{hashlib.sha256(content).hexdigest()}"'
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            content = content[int(span[1]) : int(span[2]) + 1 if span[2] else None]
        self.server.sent += len(content) * (self.command == "GET")
        return self.reply(content, 206 if span else 200, headers)
