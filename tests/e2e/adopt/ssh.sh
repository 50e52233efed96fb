#!/bin/sh
# A fake `ssh`. It also simulates the script that `adopt` sends through it, and never runs that script.
# The host name selects the behaviour. The agent is real, and keeps its state under hosts/.

while [ "$1" != -- ]; do flags="$flags $1"; shift; done
host=$2
mkdir -p "hosts/$host" && cd "hosts/$host" || exit
echo "$flags -- $host" >>calls
{ env; echo "$3"; } >environment
echo $$ >pid

report() { echo "lastrites-adopt: $*"; }
refuse() { printf '%s\r\n' "$@" >&2; exit 255; }
handshake() { printf 'Welcome, and no new line\n' && report ready && sed '/^{ main/q' >script; }
status() { if [ -d state ]; then report status "$("$AGENT" status --json --state-dir state)"; else report status '{}'; fi; }
start() {
    [ -e agent.pid ] && kill "$(cat agent.pid)"
    "$AGENT" run --state-dir state --token-file token --name "$host" --instance-id "i-${host%.*}" >>log 2>&1 </dev/null &
    echo $! >agent.pid
    report installed '{"changed":true}'
}

case $host in
unknown-key) refuse 'Host key verification failed.' ;;
changed-key) refuse '@ WARNING: REMOTE HOST IDENTIFICATION HAS CHANGED! @' 'Host key verification failed.' ;;
refused*) refuse "ssh: connect to host $host port 22: Connection refused" ;;
no-shell) echo 'This account is currently not available.' && exit 1 ;;
silent) exec sleep 600 ;;
noisy) yes banner | head -n 100000 >&2 && head -c 100000 /dev/zero && echo ;;
esac
handshake
case $host in
password) report fault sudo 'sudo: a password is required' && exit ;;
no-systemd) report fault no-systemd && exit ;;
user) handshake ;;
packaged) report packaged ;;
esac
[ -e agent ] && report digest "$(sha256sum <agent | cut -d ' ' -f 1)"
if [ "$host" = riscv ]; then report arch riscv64; else report arch "$(uname -m)"; fi
status

while read -r command first _; do
    echo "$command" >>commands
    case $host:$command in
    cut:join) refuse 'client_loop: send disconnect: Broken pipe' ;;
    stuck:join) exec sleep 600 ;;
    firewalled:join) report installed '{"changed":true}' ;;
    firewalled:status) report status '{"cause":"no route to host"}' ;;
    packaged:upgrade) report installed '{"changed":false}' ;;
    *:receive) report send && head -c "$first" >agent && report received ;;
    *:join) echo "$first" >token && start ;;
    *:upgrade) start ;;
    *:status) status ;;
    esac
done
[ "$host" = firewalled ] && report undone
report bye
