"""A mock of the parts of OCI's compute API that one `oci_core_instance` needs. It records mutating calls in `timeline`."""

import json
import ssl
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any
from urllib.parse import urlsplit

from host import Host

Document = dict[str, Any]

ID = "ocid1.instance.oc1..web"
BOOT_VOLUME = "ocid1.bootvolume.oc1..web"
WORK_REQUEST = "ocid1.coreservicesworkrequest.oc1..web"
# The OCI provider finishes its update before the rebuilt host boots, as it does on the real cloud.
REBUILD_SECONDS = 3

host = Host(agent=sys.argv[1], instance_id=ID)
instance: Document = {}


def record(call: str) -> None:
    with open("timeline", "a") as timeline:
        print(call, file=timeline)


def launch(details: Document) -> None:
    record("launch")
    instance.update(details, id=ID, lifecycleState="RUNNING", extendedMetadata={}, securityAttributes={}, systemTags={})
    host.boot(after=0)


def update(details: Document) -> None:
    image = details.get("sourceDetails", {}).get("imageId")
    rebuilds = image not in (None, instance["sourceDetails"]["imageId"])
    record("rebuild" if rebuilds else "update")
    instance.update(details)
    if rebuilds:
        host.power_off()
        host.boot(after=REBUILD_SECONDS)


def terminate() -> None:
    record("terminate")
    instance.update(lifecycleState="TERMINATED")
    host.power_off()


def respond(method: str, collection: str, details: Document) -> Document | list[Document] | None:
    match method, collection:
        case "POST", "instances":
            launch(details)
        case "PUT", "instances":
            update(details)
        case "DELETE", "instances":
            terminate()
        case "GET", "instances":
            pass
        case "GET", "vnicAttachments":
            return []
        case "GET", "bootVolumeAttachments":
            return [{"bootVolumeId": BOOT_VOLUME, "instanceId": ID, "lifecycleState": "ATTACHED"}]
        case "GET", "bootVolumes":
            return {"id": BOOT_VOLUME, "sizeInGBs": 50, "vpusPerGB": 10, "lifecycleState": "AVAILABLE"}
        case "GET", "workRequests":
            actions = ("CREATED", "UPDATED", "DELETED")
            resources = [{"entityType": "instance", "actionType": action, "identifier": ID} for action in actions]
            return {"id": WORK_REQUEST, "status": "SUCCEEDED", "timeFinished": "2020-01-01T00:00:00Z", "resources": resources}
        case _:
            return None
    return instance


class Handler(BaseHTTPRequestHandler):
    def handle_call(self) -> None:
        details = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        document = respond(self.command, urlsplit(self.path).path.split("/")[2], details)
        # The OCI provider would retry a 404 for minutes.
        self.send_response(400 if document is None else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("opc-work-request-id", WORK_REQUEST)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    do_GET = do_POST = do_PUT = do_DELETE = handle_call


tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("certificate.pem", "key.pem")
server = HTTPServer(("127.0.0.1", 443), Handler)
server.socket = tls.wrap_socket(server.socket, server_side=True)
print("listening", flush=True)
server.serve_forever()
