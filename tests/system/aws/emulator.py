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
from moto.autoscaling import autoscaling_backends  # type: ignore[import-not-found]
from moto.core import DEFAULT_ACCOUNT_ID  # type: ignore[import-not-found]
from moto.ec2 import ec2_backends  # type: ignore[import-not-found]
from moto.eks import eks_backends  # type: ignore[import-not-found]
from werkzeug.serving import make_server  # type: ignore[import-not-found]

READS = ("Describe", "Get", "List")

moto = server.DomainDispatcherApplication(server.create_backend_app)
ec2 = ec2_backends[DEFAULT_ACCOUNT_ID]["us-east-1"]
auto_scaling = autoscaling_backends[DEFAULT_ACCOUNT_ID]["us-east-1"]
eks = eks_backends[DEFAULT_ACCOUNT_ID]["us-east-1"]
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


def sync_node_groups() -> None:
    """moto only names the Auto Scaling group of a managed node group, so this creates and deletes it."""
    node_groups = [group for cluster in eks.clusters.values() for group in cluster.nodegroups.values()]
    wanted = {group.resources["autoScalingGroups"][0]["name"]: group for group in node_groups}
    for name in [name for name in auto_scaling.autoscaling_groups if name.startswith("eks-") and name not in wanted]:
        auto_scaling.delete_auto_scaling_group(name)
    for name, group in wanted.items():
        if name not in auto_scaling.autoscaling_groups:
            template = {"LaunchTemplateId": group.launch_template["id"], "Version": "1"}
            # EKS chooses the image and the instance type.
            data = ec2.get_launch_template(group.launch_template["id"]).get_version(1).data
            data.update(ImageId=default_image(), InstanceType="t3.medium")
            size, subnets = group.scaling_config["desiredSize"], ",".join(group.subnets)
            auto_scaling.create_auto_scaling_group(
                name, [], size, 10, 0, None, template, subnets, None, None, None, [], [], None, [], []
            )


def launch_late(action: str, fields: dict[str, str]) -> None:
    """If the file `launch-late` exists, a group gains an instance just as its launches are suspended."""
    if action == "SuspendProcesses" and Path("launch-late").exists():
        group = auto_scaling.autoscaling_groups[fields["AutoScalingGroupName"]]
        group.set_desired_capacity(group.desired_capacity + 1)


def default_image() -> str:
    return str(next(image.id for image in ec2.amis.values() if not image.platform))


def sync_instances() -> None:
    for found in ec2.all_instances():
        if found.id not in instances:
            instances[found.id] = Instance(found.id, found.user_data.decode())
        instances[found.id].enter(found.state)


def serve(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
    environ["wsgi.input"] = BytesIO(body)
    fields = dict(parse_qsl(body.decode()))
    # EKS has a REST API.
    verb = {"GET": "Get", "POST": "Create", "DELETE": "Delete"}[environ["REQUEST_METHOD"]]
    action = fields.get("Action") or verb + ("Nodegroup" if "/node-groups" in environ["PATH_INFO"] else "Cluster")
    with lock:
        if not action.startswith(READS):
            record(action, fields)
        response = list(moto(environ, start_response))
        sync_node_groups()
        launch_late(action, fields)
        sync_instances()
    return response


def write_defaults() -> None:
    """Writes the ids of moto's default resources, keyed by the names of the examples' variables."""
    subnet = ec2.get_default_subnets()["us-east-1a"]
    defaults = {
        "ami": default_image(),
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
