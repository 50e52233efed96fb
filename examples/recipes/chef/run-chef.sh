#!/bin/sh
# Chef from cloud-init: one Chef run, with the run list that the node's var `run_list` has now.
# Use it in place of chef-client, to which it passes its arguments.

set -eu
# Where the agent is if /usr is read-only.
PATH=$PATH:/opt/bin

# At first boot this waits until Terraform has made the guard.
vars=$(lastrites-agent vars --wait run_list)
attributes=$(mktemp)
trap 'rm -f "$attributes"' EXIT
printf '%s\n' "$vars" | jq '{run_list: [.run_list | scan("[^,\\s]+")]}' >"$attributes"

# Unlike --override-runlist, this is saved on the server.
chef-client --json-attributes "$attributes" "$@"
# The host has a key of its own by now.
rm -f /etc/chef/validation.pem
