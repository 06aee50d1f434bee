"""A server on loopback that answers as a file host, huggingface.co and Kaggle do."""

import base64
import hashlib
import http.server
import json
import re
import time

XET_HASH, XET_CHUNK = "ab" * 32, 2**16


class Host(http.server.ThreadingHTTPServer):
    """Serves `content`. Each of `faults` spoils one transfer, and `ranges` records them all."""

    def __init__(self, content):
        super().__init__(("127.0.0.1", 0), Handler)
        self.content, self.faults, self.ranges = content, [], []
        self.url, self.has_xet = f"http://127.0.0.1:{self.server_port}", False

    def handle_error(self, *_):
        pass  # clients hang up on replies that they do not need

    def chunks(self):
        """Uncompressed, each after its header (huggingface.co/docs/xet/xorb)."""
        parts = (self.content[i : i + XET_CHUNK] for i in range(0, len(self.content), XET_CHUNK))
        return [(b"\0" + len(part).to_bytes(3, "little")) * 2 + part for part in parts]


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, headers=(), body=b""):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_known = self.path.endswith("/DownloadDataset") and request["datasetVersionNumber"]
        self.reply(302 if is_known else 404, {"Location": f"{self.server.url}/file"})

    def do_HEAD(self):
        host = self.server
        headers = {
            "Location": f"{host.url}/file",
            "X-Repo-Commit": "c" * 40,
            "X-Linked-Etag": f'"{hashlib.sha256(host.content).hexdigest()}"',
            "X-Linked-Size": len(host.content),
        }
        if host.has_xet:
            headers |= {"X-Xet-Hash": XET_HASH, "Link": f'<{host.url}/token>; rel="xet-auth"'}
        self.reply(302 if self.path.endswith("/model.safetensors") else 200, headers)

    def do_GET(self):
        host = self.server
        start = int(re.match(r"bytes=(\d+)", self.headers.get("Range", "bytes=0"))[1])
        if self.path == "/file" and not host.has_xet:  # so that a Xet test cannot pass without Xet
            self.transfer(host.content, start)
        elif self.path == "/xorb":
            self.transfer(b"".join(host.chunks()), start)
        elif self.path == "/token":
            expiry = int(time.time()) + 3600
            headers = {"X-Xet-Cas-Url": host.url, "X-Xet-Access-Token": "token"}
            body = json.dumps({"casUrl": host.url, "accessToken": "token", "exp": expiry})
            self.reply(200, headers | {"X-Xet-Token-Expiration": expiry}, body.encode())
        elif self.path == f"/v1/reconstructions/{XET_HASH}":
            self.reply(416) if start else self.reply(200, body=self.reconstruction())
        else:
            self.reply(404)

    def reconstruction(self):
        host, chunks = self.server, self.server.chunks()
        numbers = {"start": 0, "end": len(chunks)}
        source = {"range": numbers, "url": f"{host.url}/xorb"}
        source["url_range"] = {"start": 0, "end": sum(map(len, chunks)) - 1}
        term = {"hash": XET_HASH, "unpacked_length": len(host.content), "range": numbers}
        answer = {"offset_into_first_range": 0, "terms": [term], "fetch_info": {XET_HASH: [source]}}
        return json.dumps(answer).encode()

    def transfer(self, content, start):
        fault = self.server.faults.pop(0) if self.server.faults else ""
        self.server.ranges.append(start)
        if isinstance(fault, int):
            return self.reply(fault)
        if start >= len(content):
            return self.reply(416)
        is_partial = "Range" in self.headers and fault != "no ranges"
        body = content[start:] if is_partial else content
        md5 = base64.b64encode(hashlib.md5(content).digest()).decode()
        headers = {"Accept-Ranges": "bytes", "Content-Length": len(body)}
        headers["X-Goog-Hash"] = f"md5={md5}"  # Kaggle's files are on Google's storage
        if is_partial:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        if fault in ("drop", "stall"):
            body = body[: len(body) // 2]
        elif fault == "damage":
            body = body[:-4] + b"oops"
        elif fault == "slow":
            time.sleep(1)
        self.reply(206 if is_partial else 200, headers, body)
        if fault == "stall":
            self.rfile.read(1)  # until the client gives up
        return None
