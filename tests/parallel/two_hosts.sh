#!/usr/bin/env bash
# Train across two hosts over TCP, and check that the model equals one process's, byte for byte.
#
#   tests/parallel/two_hosts.sh [RECIPE [OPTION...]]
#
# The hosts are network namespaces joined by a virtual cable. Each has its own name and /dev/shm,
# and the second cannot see the run folder. They end with the script, and touch no real network.
# It needs Linux, iproute2, util-linux, the mpich package, and root or user namespaces.
set -euo pipefail

if [[ ${1-} != --inside ]]; then
    exec unshare --map-root-user --net --uts --mount --pid --fork --kill-child --mount-proc \
        "$0" --inside "$@"
fi
shift
(($#)) || set -- "$(dirname "$0")/../../recipes/digits.yaml" --set train.epochs=3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/runs"
first=10.0.0.1 second=10.0.0.2

# This shell is the first host. A sleeping process holds the second.
own_devices="mount -t tmpfs tmpfs /dev/shm && mount -t sysfs sysfs /sys"
sh -c "hostname first && $own_devices"
unshare --net --uts --mount sh -c "hostname second && $own_devices &&
    mount -t tmpfs -o ro tmpfs '$work/runs' && touch '$work/ready' && exec sleep infinity" &
holder=$!
until [[ -e $work/ready ]]; do kill -0 $holder && sleep 0.05; done
on_second="nsenter --target $holder --net --uts --mount"
ip link add cable type veth peer name cable netns $holder
for host in "$first" "$second $on_second"; do
    read -r address enter <<<"$host"
    $enter sh -c "ip address add $address/24 dev cable && ip link set cable up && ip link set lo up"
done

# mpiexec takes this for ssh, and calls it with options, the second host's address and a command.
cat >"$work/ssh" <<END
#!/bin/sh
while [ "\$1" != $second ]; do shift; done
shift
exec $on_second sh -c "\$*"
END
chmod +x "$work/ssh"

train=(python -m nncli train "$@" --set parallel.shards=3 --set parallel.threads=1)
FI_PROVIDER=tcp FI_TCP_IFACE=cable UCX_TLS=tcp,self UCX_NET_DEVICES=cable \
    mpiexec -launcher ssh -launcher-exec "$work/ssh" -iface cable -hosts $first:2,$second:1 -n 3 \
    "${train[@]}" --out "$work/runs/hosts"
"${train[@]}" --set parallel.backend=none --out "$work/runs/alone" >/dev/null 2>&1

carried=$(awk '/cable/ {print $2 + $10}' /proc/net/dev)
cmp "$work"/runs/{hosts,alone}/model.safetensors
echo "The models are equal. The cable carried $carried bytes."
