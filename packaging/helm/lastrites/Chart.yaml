apiVersion: v2
name: lastrites
description: The lastrites controller, which runs a host's teardown before the host is destroyed.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
