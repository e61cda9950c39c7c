#!/usr/bin/env bash
# released.sh write|open GANTRY ARCHIVE, in an empty directory and a network of its own.
# Makes the stores of a three-node cluster, or checks that they open whole.
set -euo pipefail
mode=$1 archive=$3
gantry() { "$program" "$@"; }
program=$2

[[ $mode == write ]] || tar --extract --no-same-owner --file "$archive"
ip link set lo up
(umask 077 && echo the-secret-of-this-test >admin.secret)
nodes=()
trap 'kill -9 "${nodes[@]}" 2>/dev/null || true' EXIT
for n in 1 2 3; do
    "$program" serve --listen 127.0.0.$n --cluster 127.0.0.1,127.0.0.2,127.0.0.3 --data-dir node-$n \
        --threads 1 --admin-secret-file admin.secret --retention 900y --drain 1s >/dev/null &
    nodes+=($!)
done
export GANTRY_SECRET_FILE=admin.secret
gantry cluster status --wait 80s >/dev/null

if [[ $mode == write ]]; then
    gantry topic create orders --queues 1 --set deduplication.window=1h
    gantry topic create spread --queues 2
    for topic in gone spread spread spread; do gantry send $topic "in $topic"; done
    for body in first second third; do gantry send orders $body --key order-1; done
    gantry group create billing --max-retries 3
    gantry group reset billing orders --offset 1 --queue 0 --yes
    gantry group create passing
    gantry group delete passing --yes
    gantry topic delete gone --yes
    (umask 077 && gantry user add shop >shop.secret)
    gantry user allow shop pub Topic:orders
    sleep 2
    kill -9 "${nodes[@]}"
    wait
    exec tar --create --xz --owner=0 --group=0 --file "$archive" --exclude={lock,'*.spare','*.reserve'} \
        node-? shop.secret
fi
gantry send orders fourth --access-key shop --secret-file shop.secret >/dev/null
gantry consume orders --group billing --count 3
gantry consume spread --from first --count 3
gantry topic list --json
gantry group list --json
