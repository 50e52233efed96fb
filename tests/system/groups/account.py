"""The state of a fake AWS account, written from the API references of Auto Scaling, EC2 and ELB.

A method in CamelCase is a call of the API. The others are what a test makes the cloud do.
"""

import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from wire import AwsError, Document

# Much smaller than AWS's, so that most responses have several pages.
GROUPS_PER_PAGE = 1
INSTANCES_PER_PAGE = 30
FILTER_VALUES = 200


@dataclass
class Instance:
    # What the instance becomes when no hook holds it any more.
    destination: str = "InService"
    # The time at which each hook that holds the instance times out.
    held_by: dict[str, float] = field(default_factory=dict)

    def lifecycle_state(self) -> str:
        waits = {"Terminated": "Terminating:Wait", "Warmed:Stopped": "Warmed:Pending:Wait"}
        return waits[self.destination] if self.held_by else self.destination


@dataclass
class Group:
    instances: dict[str, Instance] = field(default_factory=dict)
    # Each terminating hook's heartbeat timeout.
    hooks: dict[str, int] = field(default_factory=dict)
    suspended: set[str] = field(default_factory=set)
    has_warm_pool: bool = False


def record(*words: str) -> None:
    with open("timeline", "a") as timeline:
        print(*words, file=timeline)


def page(name: str, items: list[Any], size: int, token: str) -> Document:
    end = int(token) + size
    return {name: items[int(token) : end]} | ({"NextToken": str(end)} if end < len(items) else {})


def filtered(filters: list[Document]) -> list[str]:
    [only] = filters
    assert only["Name"] == "instance-id", only
    if len(only["Values"]) > FILTER_VALUES:
        raise AwsError("FilterLimitExceeded", "The maximum number of filter values specified on a single call is 200")
    return list(only["Values"])


class Account:
    def __init__(self) -> None:
        self.groups: dict[str, Group] = {}
        # The EC2 state of each instance, and the status of each spot request.
        self.states: dict[str, str] = {}
        self.spot: dict[str, str] = {}
        # The health of each target of the one target group, keyed by its id and port.
        self.targets: dict[tuple[str, int], str] = {}
        self.skipped_seconds = 0

    def now(self) -> float:
        return time.monotonic() + self.skipped_seconds

    def tick(self) -> None:
        for group in self.groups.values():
            for instance_id, instance in list(group.instances.items()):
                for hook in [hook for hook, timeout in instance.held_by.items() if timeout <= self.now()]:
                    del instance.held_by[hook]
                    record("timed-out", instance_id, hook)
                if instance.destination == "Terminated" and not instance.held_by:
                    del group.instances[instance_id]
                    self.states[instance_id] = "terminated"
                    record("terminated", instance_id)

    def launch(self, group: str, ids: list[str]) -> None:
        self.groups.setdefault(group, Group()).instances.update({id: Instance() for id in ids})
        self.set_state(ids, "running")

    def scale_in(self, group: str, ids: list[str], destination: str = "Terminated") -> None:
        found = self.groups[group]
        found.has_warm_pool |= destination != "Terminated"
        for id in ids:
            found.instances[id] = Instance(
                destination, {hook: self.now() + timeout for hook, timeout in found.hooks.items()}
            )

    def set_state(self, ids: list[str], state: str) -> None:
        self.states.update(dict.fromkeys(ids, state))

    def set_spot_status(self, id: str, status: str) -> None:
        self.spot[id] = status

    def set_target(self, id: str, port: int, health: str | None) -> None:
        self.targets[id, port] = health or ""
        if not health:
            del self.targets[id, port]

    def skip_time(self, seconds: int) -> None:
        self.skipped_seconds += seconds

    def inspect(self, group: str) -> Document:
        found = self.groups[group]
        held = {id: sorted(instance.held_by) for id, instance in found.instances.items()}
        return {"hooks": found.hooks, "instances": held, "suspended": sorted(found.suspended)}

    def group(self, name: str) -> Group:
        if name not in self.groups:
            raise AwsError("ValidationError", f"AutoScalingGroup name not found - AutoScalingGroup '{name}' not found")
        return self.groups[name]

    def members(self, group: Group, in_warm_pool: bool) -> list[Document]:
        fixed = {"AvailabilityZone": "eu-central-1a", "HealthStatus": "Healthy", "ProtectedFromScaleIn": False}
        states = [(id, instance.lifecycle_state()) for id, instance in group.instances.items()]
        wanted = [(id, state) for id, state in states if state.startswith("Warmed") == in_warm_pool]
        return [{"InstanceId": id, "LifecycleState": state} | fixed for id, state in wanted]

    def holder(self, group: str, hook: str, instance_id: str) -> Instance:
        instance = self.group(group).instances.get(instance_id)
        if not instance or hook not in instance.held_by:
            raise AwsError("ValidationError", f"No active Lifecycle Action found with instance ID {instance_id}")
        return instance

    def DescribeAutoScalingGroups(self, AutoScalingGroupNames: list[str], NextToken: str = "0") -> Document:
        def describe(name: str, group: Group) -> Document:
            return {
                "AutoScalingGroupName": name,
                "AutoScalingGroupARN": f"arn:aws:autoscaling:eu-central-1:123456789012:autoScalingGroup:1:autoScalingGroupName/{name}",
                "MinSize": 0,
                "MaxSize": 5000,
                "DesiredCapacity": len(group.instances),
                "DefaultCooldown": 300,
                "AvailabilityZones": ["eu-central-1a"],
                "HealthCheckType": "EC2",
                "CreatedTime": datetime(2030, 1, 1, tzinfo=UTC),
                "Instances": self.members(group, in_warm_pool=False),
                "SuspendedProcesses": [{"ProcessName": process} for process in group.suspended],
            } | ({"WarmPoolConfiguration": {"PoolState": "Stopped"}} if group.has_warm_pool else {})

        found = [describe(name, group) for name, group in self.groups.items() if name in AutoScalingGroupNames]
        return page("AutoScalingGroups", found, GROUPS_PER_PAGE, NextToken)

    def DescribeWarmPool(self, AutoScalingGroupName: str, NextToken: str = "0") -> Document:
        return page("Instances", self.members(self.group(AutoScalingGroupName), in_warm_pool=True), 1, NextToken)

    def DescribeLifecycleHooks(self, AutoScalingGroupName: str) -> Document:
        hooks = self.group(AutoScalingGroupName).hooks.items()
        transition = {"LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING"}
        return {
            "LifecycleHooks": [{"LifecycleHookName": name, "HeartbeatTimeout": it} | transition for name, it in hooks]
        }

    def PutLifecycleHook(
        self, AutoScalingGroupName: str, LifecycleHookName: str, HeartbeatTimeout: int, **_: str
    ) -> None:
        self.group(AutoScalingGroupName).hooks[LifecycleHookName] = HeartbeatTimeout

    def DeleteLifecycleHook(self, AutoScalingGroupName: str, LifecycleHookName: str) -> None:
        group = self.group(AutoScalingGroupName)
        if not group.hooks.pop(LifecycleHookName, None):
            raise AwsError("ValidationError", f"No Lifecycle Hook found with name '{LifecycleHookName}'")
        for instance in group.instances.values():
            instance.held_by.pop(LifecycleHookName, None)

    def RecordLifecycleActionHeartbeat(
        self, AutoScalingGroupName: str, LifecycleHookName: str, InstanceId: str
    ) -> None:
        instance = self.holder(AutoScalingGroupName, LifecycleHookName, InstanceId)
        instance.held_by[LifecycleHookName] = self.now() + self.groups[AutoScalingGroupName].hooks[LifecycleHookName]
        record("heartbeat", InstanceId)

    def CompleteLifecycleAction(
        self, AutoScalingGroupName: str, LifecycleHookName: str, InstanceId: str, LifecycleActionResult: str
    ) -> None:
        instance = self.holder(AutoScalingGroupName, LifecycleHookName, InstanceId)
        del instance.held_by[LifecycleHookName]
        if LifecycleActionResult == "ABANDON":
            instance.held_by.clear()
        record("completed", InstanceId)

    def SuspendProcesses(self, AutoScalingGroupName: str, ScalingProcesses: list[str]) -> None:
        self.group(AutoScalingGroupName).suspended.update(ScalingProcesses)

    def ResumeProcesses(self, AutoScalingGroupName: str, ScalingProcesses: list[str]) -> None:
        self.group(AutoScalingGroupName).suspended.difference_update(ScalingProcesses)

    def DescribeInstances(self, Filters: list[Document], NextToken: str = "0") -> Document:
        found = [
            {"InstanceId": id, "State": {"Name": self.states[id]}} for id in filtered(Filters) if id in self.states
        ]
        return page("Reservations", [{"Instances": [instance]} for instance in found], INSTANCES_PER_PAGE, NextToken)

    def DescribeSpotInstanceRequests(self, Filters: list[Document], NextToken: str = "0") -> Document:
        found = [{"InstanceId": id, "Status": {"Code": self.spot[id]}} for id in filtered(Filters) if id in self.spot]
        return page("SpotInstanceRequests", found, INSTANCES_PER_PAGE, NextToken)

    def DescribeTargetHealth(self, TargetGroupArn: str) -> Document:
        targets = self.targets.items()
        found = [
            {"Target": {"Id": id, "Port": port}, "TargetHealth": {"State": state}} for (id, port), state in targets
        ]
        return {"TargetHealthDescriptions": found}

    def DeregisterTargets(self, TargetGroupArn: str, Targets: list[Document]) -> None:
        for target in Targets:
            self.targets[target["Id"], target["Port"]] = "draining"
            record("deregistered", target["Id"], str(target["Port"]))
