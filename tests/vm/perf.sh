#!/bin/bash
# rsmctl perf, host and roce on the real kernel's Soft-RoCE, with far ends started through a real sshd.
# Needs ibvm's packages, openssh-server, openssh-client and jq.
# shellcheck source-path=SCRIPTDIR
root=$(realpath "$(dirname "$0")/../..")
RSMCTL=$(realpath "${RSMCTL:-$root/target/release/rsmctl}")
[[ -d /run/ibvm ]] || exec "$root/tests/tools/ibvm/ibvm" --roce -- env RSMCTL="$RSMCTL" "$(realpath "$0")"
. "$root/tests/tools/ibvm/tests/lib.sh"
enter_guest --roce

# Files on the host are slow to reach. The space in the path has to survive the remote shell.
mkdir -p '/run/rsm bin' /run/sshd /run/keys
rsmctl='/run/rsm bin/rsmctl'
cp "$RSMCTL" "$rsmctl"
PATH="/run/rsm bin:$PATH"

# exits STATUS REGEX COMMAND...: the command ends with this status, and a line of its output matches.
exits() {
    local output status=0
    output=$("${@:3}" 2>&1) || status=$?
    echo "$output"
    ((status == $1)) && grep -Eq -- "$2" <<< "$output"
}
# holds FILTER ARGUMENT...: rsmctl succeeds, and its JSON passes the filter.
holds() { rsmctl --json "${@:2}" | tee /dev/stderr | jq -e "$1"; }
packets() { echo "$(< /sys/class/net/roce1/statistics/rx_packets)"; }
# measures BYTES ITERATIONS TEST OPTION...: it prints a row, and as many packets really cross the veth pair.
measures() {
    local before
    before=$(packets)
    prints "^ $1 +$2 +[0-9.]+ +[0-9.]+" rsmctl perf "$3" 192.0.2.2 "${@:4}" && (($(packets) - before >= $2))
}
listening() { [[ $(ss -Hltn "sport = $1") ]]; }
# serve PORT OPTION...: leaves the process id in $server.
serve() {
    rsmctl perf serve --bind 192.0.2.2 -p "$@" >> "$logs/serve.log" 2>&1 &
    server=$!
    until listening "$1"; do kill -0 "$server" || fail 'perf serve starts'; sleep 0.1; done
}
# Starts a long run in the background, and returns once it is under way.
start_run() {
    local before
    before=$(packets)
    rsmctl perf "$1" 192.0.2.2 -D 100 "${@:2}" > "$logs/run.log" 2>&1 &
    client=$!
    until (($(packets) - before > 50)); do kill -0 "$client" || fail "$1 starts"; sleep 0.1; done
}
# run_ends STATUS REGEX: as exits, for that run.
run_ends() {
    local status=0
    wait "$client" || status=$?
    cat "$logs/run.log"
    ((status == $1)) && grep -Eq -- "$2" "$logs/run.log"
}

serve 18515
for cm in '' -R; do
    for verb in write read send atomic; do
        [[ $verb == atomic ]] && sizes=(8 8) || sizes=(65536 2)
        check "$verb-bw $cm" measures "${sizes[0]}" 40 "$verb-bw" -n 40 ${cm:+"$cm"}
        check "$verb-lat $cm" measures "${sizes[1]}" 20 "$verb-lat" -n 20 ${cm:+"$cm"}
    done
done
check 'ping picks the ports and the RoCE v2 GIDs by address' \
    holds '.client.device == "rxe0" and .server.device == "rxe1" and .client.gid.index == 1 and .mtu == 4096
        and .rows[0].lat_p99_us >= .rows[0].lat_typical_us' perf ping 192.0.2.2
check 'all sizes' holds '[.rows[].bytes] | length == 23 and last == 8388608' perf write-bw 192.0.2.2 -a -n 2
check 'three queue pairs, both ways, with rdma_cm' measures 4096 600 send-bw -q 3 -b -R -s 4K -n 200 -t 8 --tos 106
check "perftest's other options" measures 1048576 4 read-bw -d rxe0 -i 1 -x 1 -s 1M -n 4 -m 1024 -S 3 -F -c RC \
    --tos 106 --pkey 0xffff --report_gbits
check 'a duration' holds '.rows[0] | .iterations / .msg_rate_mpps / 1e6 | . >= 1 and . < 20' \
    perf send-bw 192.0.2.2 -D 1 -s 64
check 'a write too long to go inline, past the 256th' measures 5001 300 write-lat -s 5001 -n 300
ip link set roce1 mtu 1500
check 'the lower MTU is used and named' prints 'MTU is 4096 and the server.s 1024, so the run uses 1024' \
    rsmctl perf write-bw 192.0.2.2 -n 10
check 'roce names the small MTU and its fix' exits 1 'ip link set dev roce1 mtu 4200' rsmctl roce
ip link set roce1 mtu 9000

check 'an absent partition' exits 3 'cannot talk in partition 0x0005' rsmctl perf ping 192.0.2.2 --pkey 0x8005
check 'an absent server' exits 3 'Run .rsmctl perf serve. there' rsmctl perf ping 192.0.2.2 -p 18600
check 'a run over the allowance' exits 1 'the server allows 1 GiB' rsmctl perf write-bw 192.0.2.2 -s 8M -q 100
check 'a low memlock limit is named beside the size needed' exits 1 '16 MiB that this test needs.*is 8 MiB' \
    prlimit --memlock=8388608 setpriv --bounding-set -ipc_lock rsmctl perf write-bw 192.0.2.2 -a
start_run write-bw
kill -KILL "$client"
wait "$client" 2> /dev/null || true
check 'the server outlives a client that dies' prints answered rsmctl perf ping 192.0.2.2

start_run send-bw -s 4K -t 4
check 'roce sees the traffic, and calls hidden settings unknown' \
    holds '.ports[0] | .rates.tx_gbps > 0 and .rates.retransmits != null
        and .pfc == null and .verdict == "unknown"' roce
modprobe sch_netem
tc qdisc add dev roce0 root netem loss 100%
check 'a cut link ends the run with its likely cause' run_ends 3 'retry counter exceeded.*link or route is down'
tc qdisc del dev roce0 root
kill "$server"

serve 18516 --max-time 2
check 'a run is cut off at the time allowed' exits 1 'max-time' rsmctl perf read-lat 192.0.2.2 -p 18516 -n 100000000
kill "$server"
serve 18517
start_run write-lat -p 18517
kill -KILL "$server"
check 'a server that dies ends the run' run_ends 3 'ended or died|peer died'

check 'bare perf measures the local adapters, and does not judge Soft-RoCE' \
    exits 0 'rxe0:1 +ibvm rxe1:1 +[0-9.]+ Gb/s .*not judged' rsmctl perf --save /run/saved.json
jq '.results[0].measured *= 100' /run/saved.json > /run/better.json
check 'results are compared' exits 1 'warning: .* gives .* and gave' rsmctl perf --since /run/better.json
check 'host lists both adapters' holds '[.ports[] | .device + .state] == ["rxe0ACTIVE", "rxe1ACTIVE"]' host

# Two hosts, node1 and node2: each login sees one of the adapters. node3 has no sshd.
# HOME is moved because the host's login scripts can take a minute under emulation.
ssh-keygen -q -t ed25519 -N '' -f /run/keys/key
cat > /run/keys/login <<'END'
#!/bin/bash
read -r _ _ address _ <<< "$SSH_CONNECTION"
device=rxe$((${address##*.} - 1))
mount -t tmpfs none /sys/class/infiniband
ln -s "/sys/devices/virtual/infiniband/$device" /sys/class/infiniband/
exec sh -c "$SSH_ORIGINAL_COMMAND"
END
cat > '/run/rsm bin/ssh' <<'END'
#!/bin/sh
exec /usr/bin/ssh -F /run/keys/config "$@"
END
chmod +x /run/keys/login '/run/rsm bin/ssh'
printf 'Host node%s\nHostName 127.0.0.%s\n' 1 1 2 2 3 3 > /run/keys/config
printf '%s\n' 'Host *' 'IdentityFile /run/keys/key' 'UserKnownHostsFile /run/keys/known' \
    'KexAlgorithms curve25519-sha256' >> /run/keys/config
echo "127.0.0.* $(< /run/keys/key.pub)" > /run/keys/known
/usr/sbin/sshd -f /dev/null -h /run/keys/key -E "$logs/sshd.log" \
    -o 'ListenAddress 127.0.0.1' -o 'ListenAddress 127.0.0.2' \
    -o 'AuthorizedKeysFile /run/keys/key.pub' -o 'StrictModes no' -o 'SetEnv HOME=/run/keys' \
    -o 'ForceCommand unshare -m /run/keys/login'
eventually 'sshd listens' listening 22

no_agents() { ! grep -qsa 'perf.agen[t]' /proc/[0-9]*/cmdline; }
check '--hosts measures both ways through ssh' \
    holds '[.results[] | .from + " " + .verdict] == ["node1 rxe0:1 ok", "node2 rxe1:1 ok", "node1 rxe0:1 ok"]' \
    perf --hosts 'node[1-2]' --min-gbps 0.001 --max-latency 1000000
check 'nothing is left running' no_agents
check 'a limit that is missed fails the check' \
    exits 1 'the fault is in one of node1 rxe0:1; node2 rxe1:1' rsmctl perf --hosts 'node[1-2]' --max-latency 3
check 'host --hosts names the host that it cannot reach' \
    exits 1 'error: node3: .*Connection refused' rsmctl host --hosts 'node[1-3]'
check 'a missing program is named' \
    exits 3 '/absent/rsmctl: not found' rsmctl perf --hosts node1 --remote-program /absent/rsmctl
received() { echo "$(< /sys/class/net/roce1/statistics/rx_bytes)"; }
before=$(received)
check 'a burn-in passes both cables' \
    holds '[.cables[] | .from + " " + .verdict] == ["node1 rxe0:1 passed", "node2 rxe1:1 passed"] and .seconds == 3' \
    perf --hosts 'node[1-2]' --burn-in 3s --save /run/burn-in.json
check "its bytes are the kernel's" \
    jq -e ".cables[1].bytes[1] / $(($(received) - before)) | . > 0.99 and . <= 1" /run/burn-in.json
before=$(packets)
rsmctl perf --hosts 'node[1-2]' -D 100 > "$logs/run.log" 2>&1 &
client=$!
until (($(packets) - before > 50)); do kill -0 "$client" || fail 'the check starts'; sleep 0.1; done
kill -KILL "$client"
wait "$client" 2> /dev/null || true
eventually 'nothing is left running after the check is killed' no_agents

before=$(packets)
rsmctl perf --burn-in 10s > "$logs/run.log" 2>&1 &
client=$!
until (($(packets) - before > 50)); do kill -0 "$client" || fail 'the burn-in starts'; sleep 0.1; done
ip link set roce1 down
ip link set roce1 up
ip route replace 192.0.2.1 dev roce1 src 192.0.2.2 table 100
check 'a link that goes down in a burn-in fails it' run_ends 1 'rxe0:1 .* FAILED .*carrier_down_count \+1'
eventually 'the link is back' holds '[.ports[].state] == ["ACTIVE", "ACTIVE"]' host

rdma link delete rxe1
check 'a lone adapter is measured against itself, and it says so' exits 0 'uses no cable' rsmctl perf
rdma link delete rxe0
check 'with no device it says why' exits 3 'no RDMA device' rsmctl perf
finish
