#!/bin/sh
# A runbook with one step: stops the process in a pid file, and waits until the process has exited.
#
#     lastrites runbook set web examples/teardown.sh
#     lastrites node set NODE --var pid_file=/run/other.pid
set -eu

pid_file=${LASTRITES_VAR_PID_FILE:-/run/app.pid}

# A failed step runs again from the start, so the script must succeed if its work is already done.
if [ ! -e "$pid_file" ]; then
    echo "nothing to stop: there is no $pid_file"
    exit 0
fi

pid=$(cat "$pid_file")
if [ -d "/proc/${pid:?the pid file is empty}" ]; then
    echo "stopping process $pid on $LASTRITES_NODE_NAME (reason: $LASTRITES_REASON)"
    kill "$pid"
    # The step's timeout bounds this wait.
    while [ -d "/proc/$pid" ]; do
        sleep 0.1
    done
fi
rm -f "$pid_file"
echo "process $pid has stopped"
