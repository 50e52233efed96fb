#!/bin/sh
# Stands in for `ssh`, and for the script that `adopt` sends through it, which it never runs. The
# host's name says how it behaves. Its agent is a real one, on a folder under hosts/.

while [ "$1" != -- ]; do flags="$flags $1"; shift; done
host=$2
mkdir -p "hosts/$host" && cd "hosts/$host" || exit
echo "$flags -- $host" >>calls
{ env; echo "$3"; } >environment
echo $$ >pid

say() { echo "lastrites-adopt: $*"; }
refuse() { printf '%s\r\n' "$@" >&2; exit 255; }
greet() { printf 'Welcome, and no new line\n' && say ready && sed '/^{ main/q' >script; }
status() { if [ -d state ]; then say status "$("$AGENT" status --json --state-dir state)"; else say status '{}'; fi; }
start() {
    [ -e agent.pid ] && kill "$(cat agent.pid)"
    "$AGENT" run --state-dir state --token-file token --name "$host" --instance-id "i-${host%.*}" >>log 2>&1 </dev/null &
    echo $! >agent.pid
    say installed '{"changed":true}'
}

case $host in
unknown-key) refuse 'Host key verification failed.' ;;
changed-key) refuse '@ WARNING: REMOTE HOST IDENTIFICATION HAS CHANGED! @' 'Host key verification failed.' ;;
refused*) refuse "ssh: connect to host $host port 22: Connection refused" ;;
no-shell) echo 'This account is currently not available.' && exit 1 ;;
silent) exec sleep 600 ;;
noisy) yes banner | head -n 100000 >&2 && head -c 100000 /dev/zero && echo ;;
esac
greet
case $host in
password) say fault sudo 'sudo: a password is required' && exit ;;
no-systemd) say fault no-systemd && exit ;;
user) greet ;;
packaged) say packaged ;;
esac
[ -e agent ] && say digest "$(sha256sum <agent | cut -d ' ' -f 1)"
if [ "$host" = riscv ]; then say arch riscv64; else say arch "$(uname -m)"; fi
status

while read -r order first _; do
    echo "$order" >>orders
    case $host:$order in
    cut:join) refuse 'client_loop: send disconnect: Broken pipe' ;;
    stuck:join) exec sleep 600 ;;
    walled:join) say installed '{"changed":true}' ;;
    walled:status) say status '{"cause":"no route to host"}' ;;
    packaged:upgrade) say installed '{"changed":false}' ;;
    *:receive) say send && head -c "$first" >agent && say received ;;
    *:join) echo "$first" >token && start ;;
    *:upgrade) start ;;
    *:status) status ;;
    esac
done
[ "$host" = walled ] && say undone
say bye
