#!/bin/sh
# Chef from cloud-init: runs Chef once, with the current value of the node's var `run_list`. Use this
# script instead of chef-client. It passes its arguments to chef-client.

set -eu
# The agent is installed in /opt/bin if /usr is read-only.
PATH=$PATH:/opt/bin

# At first boot, this waits until Terraform has created the guard.
vars=$(lastrites-agent vars --wait run_list)
attributes=$(mktemp)
trap 'rm -f "$attributes"' EXIT
printf '%s\n' "$vars" | jq '{run_list: [.run_list | scan("[^,\\s]+")]}' >"$attributes"

# Unlike --override-runlist, --json-attributes saves the run list on the Chef server.
chef-client --json-attributes "$attributes" "$@"
# The host now has its own client key, and no longer needs the validation key.
rm -f /etc/chef/validation.pem
