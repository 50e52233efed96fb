#!/bin/sh
# Tears down every node that has a label, as before a whole pool or a preview environment is destroyed.
# Nodes get their labels from their token: `lastrites token create --runbook web --label pool=blue`.
#
#     examples/recipes/group.sh pool=blue && terraform destroy
#
# The runbook's `max_parallel` says how many go at once. If one fails, run this again: it goes on
# where it stopped.
set -eu

selector=${1:?usage: group.sh KEY=VALUE}

# So that a fault which can be seen beforehand stops this while the whole group is still in service.
lastrites rehearse --selector "$selector"
lastrites teardown --selector "$selector" --reason destroy --yes
