#!/bin/sh
# The life of one etcd member, for etcd.rs. It runs in the test's directory.
#
# usage: etcd.sh boot|leave|destroy|check HOST_ID, or etcd.sh write|control ARGUMENT...
set -eu
cd "$(dirname "$0")"
PATH=$(cat path)
command=$1
shift
host=members/${1-}

url() { echo "http://$(cat "$1/ip"):$2"; }

control() {
    endpoints=$(for member in members/*/running; do url "${member%/*}" 2379; done | paste -s -d ,)
    etcdctl --endpoints "$endpoints" --dial-timeout 2s --command-timeout 2s "$@"
}

# etcd refuses a change of its members for a few seconds after the last one.
retry() {
    for _ in $(seq 60); do
        ! "$@" || return 0
        sleep 0.5
    done
    return 1
}

# The member may stop before it has answered, so this looks at the list again.
leave() {
    control member list >"$host/list" || return
    own=$(grep -F "$(url "$host" 2380)" "$host/list") || return 0
    control member remove "${own%%,*}"
}

case $command in
boot)
    number=1
    until mkdir "boots/$number" 2>/dev/null; do number=$((number + 1)); done
    mkdir -p "$host"
    sed -n "${number}p" addresses >"$host/ip"
    [ ! -e broken ] || exit 0
    if [ "$number" -le 3 ]; then
        state=new peers=$(head -n 3 addresses | sed 's|.*|&=http://&:2380|' | paste -s -d ,)
    else
        retry control member add "$(cat "$host/ip")" --peer-urls "$(url "$host" 2380)" >"$host/added"
        state=existing peers=$(sed -n 's/^ETCD_INITIAL_CLUSTER="\(.*\)"/\1/p' "$host/added")
    fi
    # The delay keeps the member unready well after its agent has joined.
    (sleep 3 && exec etcd --name "$(cat "$host/ip")" --data-dir "$PWD/$host/data" \
        --initial-cluster-state "$state" --initial-cluster "$peers" \
        --listen-peer-urls "$(url "$host" 2380)" --initial-advertise-peer-urls "$(url "$host" 2380)" \
        --listen-client-urls "$(url "$host" 2379)" --advertise-client-urls "$(url "$host" 2379)") \
        </dev/null >"$host/log" 2>&1 &
    echo $! >"$host/running"
    ;;
leave)
    retry leave
    ;;
destroy)
    kill -9 "$(cat "$host/running")" || true
    rm -rf "$host/running" "$host/data"
    # No new member starts before this ends, so a quorum that is lost now stays lost.
    if retry control put after-destroy "$1"; then echo quorum; else echo lost; fi | tail -n 1 >>quorum
    control member list | grep -c ', started,' >>started
    ;;
check) etcdctl --endpoints "$(url "$host" 2379)" --command-timeout 2s endpoint health ;;
write)
    for number in $(seq 100000); do
        [ ! -e stop-writing ] || break
        if control put "key-$number" value >/dev/null 2>&1; then echo "key-$number" >>acknowledged; fi
        sleep 0.05
    done
    ;;
control) control "$@" ;;
esac
