#!/bin/sh
# Tears down every node that has a label, as before a whole pool or a preview environment is destroyed.
# Nodes get their labels from their token: `lastrites token create --runbook web --label pool=blue`.
#
#     examples/recipes/group.sh pool=blue && terraform destroy
#
# The runbook's `max_parallel` says how many go at once. If one fails, mend it, and run the last line
# again: it goes on where it stopped.
set -eu

selector=${1:?usage: group.sh KEY=VALUE}

# A step that would fail (exit 1) stops this while the whole group is still in service. A node that is
# away (exit 3) is for the runbook's `if_unreachable` to decide on, though it may hide such a step.
lastrites rehearse --selector "$selector" || [ $? = 3 ]
lastrites teardown --selector "$selector" --reason destroy --yes
