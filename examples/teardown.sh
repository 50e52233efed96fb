#!/bin/sh
# A runbook of one step: stops the process that a pid file names, and waits until it is gone.
#
#     lastrites runbook set web examples/teardown.sh
#     lastrites node set NODE --var pid_file=/run/other.pid
set -eu

pid_file=${LASTRITES_VAR_PID_FILE:-/run/app.pid}

# A step that failed runs again from its top, so finding the work done is a success.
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
