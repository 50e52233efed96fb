"""Serves a fake AWS account on loopback, with its sources of credentials, throttling and expiry.

usage: server.py ADDRESS PORT, in the test's directory

A test posts `[METHOD, ARGUMENT...]` to `/control`. Anything that breaks the service model goes to the file `violations`.
"""

import json
import re
import sys
import threading
import traceback
from collections import Counter
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl

import wire
from account import Account
from wire import AwsError, Document

SECRET = "secret-of-the-tests"
METADATA_ROLES = "/latest/meta-data/iam/security-credentials/"


class Cloud(Account):
    def __init__(self) -> None:
        super().__init__()
        self.generation = 0
        self.throttle_every = 0
        self.allowed: list[str] = []
        # How often each action was called, each key was accepted, and each error was returned.
        self.counts: Counter[str] = Counter()

    def expire_tokens(self) -> None:
        self.generation += 1

    def throttle(self, every: int) -> None:
        self.throttle_every = every

    def allow(self, actions: list[str]) -> None:
        self.allowed = actions

    def count(self, what: str) -> int:
        return self.counts[what]

    def credentials(self, key: str, token_field: str) -> Document:
        expiry = (datetime.now(UTC) + timedelta(hours=6)).replace(microsecond=0)
        return {"AccessKeyId": key, "SecretAccessKey": SECRET, token_field: f"t{self.generation}", "Expiration": expiry}

    def AssumeRoleWithWebIdentity(self, **_: str) -> Document:
        return {"Credentials": self.credentials("KEYOFAWEBIDENTITY", "SessionToken")}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == METADATA_ROLES:
            return self.reply(200, "controller")
        key = "KEYOFANINSTANCE" if self.path.startswith(METADATA_ROLES) else "KEYOFACONTAINER"
        found = cloud.credentials(key, "Token") | {"Code": "Success"}
        self.reply(200, json.dumps(found, default=lambda time: time.strftime("%Y-%m-%dT%H:%M:%SZ")))

    def do_PUT(self) -> None:
        self.reply(200, "metadata-token")

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        # The controller may be killed in the middle of a request.
        if len(body) < int(self.headers["Content-Length"]):
            return
        with lock:
            cloud.tick()
            try:
                status, text = self.control(*json.loads(body)) if self.path == "/control" else self.call(body)
            except Exception:  # noqa: BLE001 (the test reads the file, and fails)
                with open("violations", "a") as violations:
                    traceback.print_exc(file=violations)
                status, text = 500, ""
            cloud.tick()
        self.reply(status, text)

    def control(self, method: str, *arguments: Any) -> tuple[int, str]:
        return 200, json.dumps(getattr(cloud, method)(*arguments))

    def call(self, body: bytes) -> tuple[int, str]:
        form = dict(parse_qsl(body.decode()))
        scope = re.search(r"Credential=(\w+)/\d+/eu-central-1/(\w+)/", self.headers.get("Authorization", ""))
        action, service = form["Action"], scope[2] if scope else "sts"
        cloud.counts.update([action, "calls"])
        try:
            if scope:
                self.admit(action, service, body)
                cloud.counts[scope[1]] += 1
            return 200, wire.write(service, action, getattr(cloud, action)(**wire.read(service, form)) or {})
        except AwsError as error:
            cloud.counts[error.code] += 1
            return error.status, error.xml(service)

    def admit(self, action: str, service: str, body: bytes) -> None:
        is_ec2 = service == "ec2"
        expected = wire.signature(f"http://{self.headers['Host']}/", self.headers, body, SECRET)  # type: ignore[arg-type]
        assert self.headers["Authorization"].endswith(f"Signature={expected}"), "the signature is wrong"
        if self.headers.get("X-Amz-Security-Token") not in (None, f"t{cloud.generation}"):
            raise AwsError("RequestExpired" if is_ec2 else "ExpiredToken", "The security token is expired", 403)
        if cloud.throttle_every and cloud.counts["calls"] % cloud.throttle_every == 0:
            raise (
                AwsError("RequestLimitExceeded", "Request limit exceeded.", 503)
                if is_ec2
                else AwsError("Throttling", "Rate exceeded")
            )
        if f"{service}:{action}" not in cloud.allowed:
            raise AwsError("UnauthorizedOperation" if is_ec2 else "AccessDenied", "You are not authorized", 403)

    def reply(self, status: int, text: str) -> None:
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())


cloud, lock = Cloud(), threading.Lock()
server = ThreadingHTTPServer((sys.argv[1], int(sys.argv[2])), Handler)
print("listening", flush=True)
server.serve_forever()
