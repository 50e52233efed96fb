#!/bin/sh
# Tears down every node that has a label, for example before you destroy a pool or a preview environment.
# Nodes get labels from their join token: `lastrites token create --runbook web --label pool=blue`.
#
#     examples/recipes/group.sh pool=blue && terraform destroy
#
# The runbook's `max_parallel` sets how many nodes are torn down at once. If a teardown fails, fix the
# cause and run the last line of this script again. The teardown resumes at the failed step.
set -eu

selector=${1:?usage: group.sh KEY=VALUE}

# If the rehearsal finds a step that would fail (exit 1), stop while the whole group is still in service.
# If a node is offline (exit 3), continue and let the runbook's `if_unreachable` decide. Note that exit 3
# can hide a step that would fail.
lastrites rehearse --selector "$selector" || [ $? = 3 ]
lastrites teardown --selector "$selector" --reason destroy --yes
