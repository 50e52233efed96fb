"""Serves moto on loopback, records each mutating call, and keeps an agent on each running instance.

usage: emulator.py PORT, in the test's directory, with `lastrites` configured and on PATH
"""

import json
import logging
import re
import subprocess
import sys
import threading
from collections.abc import Iterable
from io import BytesIO
from pathlib import Path
from urllib.parse import parse_qsl
from wsgiref.types import StartResponse, WSGIEnvironment

from instances import Instance
from moto import server  # type: ignore[import-not-found]
from moto.core import DEFAULT_ACCOUNT_ID  # type: ignore[import-not-found]
from moto.ec2 import ec2_backends  # type: ignore[import-not-found]
from werkzeug.serving import make_server  # type: ignore[import-not-found]

READS = ("Describe", "Get", "List")

moto = server.DomainDispatcherApplication(server.create_backend_app)
ec2 = ec2_backends[DEFAULT_ACCOUNT_ID]["us-east-1"]
instances: dict[str, Instance] = {}
# moto is not thread-safe, and the timeline must have the order in which calls took effect.
lock = threading.Lock()


def record(action: str, fields: dict[str, str]) -> None:
    ids = [value for value in fields.values() if re.fullmatch(r"(i|sgr?|vol)-[0-9a-f]+", value)]
    with open("timeline", "a") as timeline:
        print(action, *ids, file=timeline)
    if action == "StopInstances":
        for stopped in ids:
            with open(f"{stopped}.at-stop.json", "w") as node:
                subprocess.run(["lastrites", "node", "show", stopped, "--json"], stdout=node, check=True)


def sync_instances() -> None:
    for found in ec2.all_instances():
        if found.id not in instances:
            instances[found.id] = Instance(found.id, found.user_data.decode())
        instances[found.id].enter(found.state)


def serve(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
    environ["wsgi.input"] = BytesIO(body)
    fields = dict(parse_qsl(body.decode()))
    action = fields["Action"]
    with lock:
        if not action.startswith(READS):
            record(action, fields)
        response = list(moto(environ, start_response))
        sync_instances()
    return response


def write_defaults() -> None:
    """Writes the ids of moto's default resources, keyed by the names of the examples' variables."""
    subnet = ec2.get_default_subnets()["us-east-1a"]
    defaults = {
        "ami": next(image.id for image in ec2.amis.values() if not image.platform),
        "availability_zone": subnet.availability_zone,
        "subnet_id": subnet.id,
        "vpc_id": subnet.vpc_id,
    }
    Path("defaults.json").write_text(json.dumps(defaults))


logging.getLogger("werkzeug").setLevel(logging.WARNING)
write_defaults()
listener = make_server("127.0.0.1", int(sys.argv[1]), serve, threaded=True)
print("listening", flush=True)
listener.serve_forever()
