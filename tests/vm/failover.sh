#!/bin/bash
# Through the real kernel, the stock tools agree with rsmctl, and IPoIB carries on when the master dies or stops.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../tools/ibvm/tests/lib.sh"
enter_guest "${fabric[@]}"
SM="$RSM -F /dev/null"

ctl() { "$RSMCTL" --socket "/run/rsm/$1:1.sock" "${@:2}"; }
is() { prints "^State: $2" ctl "$1" smquery state; }
# Each node with its LID, and each cable, whatever the order.
cabling() { "$@" | grep -E '^(Ca|Switch|\[)' | tr -s ' \t' ' ' | sort; }
has_carrier() { prints LOWER_UP ip -n "host$1" link show "ib$1"; }
carrier_changes() { for n in 0 1 2 3; do ip netns exec "host$n" cat "/sys/class/net/ib$n/carrier_changes"; done; }
ping_from() { ip netns exec "host$1" busybox ping -c 1 -W 2 "192.0.2.1$2"; }
members() { saquery -C sim3 --smkey 1 MCMR --mgid ff12:401b:ffff::ffff:ffff; }
exits() { local status=0; "${@:2}" || status=$?; ((status == $1)); }

# One namespace for each adapter, so that a ping cannot take the loopback device.
for n in 0 1 2 3; do
    ip netns add "host$n"
    ip link set "ib$n" netns "host$n"
    printf 'address add 192.0.2.1%s/24 dev ib%s\nlink set ib%s up\n' $n $n $n | ip -n "host$n" -batch -
done

start_sm sim0 -p 9
first=$!
eventually 'the adapters become ACTIVE' all_active
eventually 'rsmctl says MASTER' is sim0 MASTER
check 'sminfo agrees' prints "guid $(guid sim0),.* priority 9 .*SMINFO_MASTER" sminfo -C sim2
eventually 'rsmctl has the LID that the kernel has' \
    prints " $(guid sim2) +$(lid sim2) +Active +node00004" ctl sim0 nodes
check 'ibnetdiscover and rsmctl topology agree' diff <(cabling ibnetdiscover -C sim2) <(cabling ctl sim0 topology)
check 'the kernel refuses a second manager, which names the first' \
    prints "rsm \\(process $first\\) already manages sim0:1" \
    exits 1 "$RSM" -F /dev/null -g sim0:1 --state-dir /run/other --socket /run/other.sock
cp "$RSM" /run/rsm-copy
check 'a user without rights is told so' prints 'no permission to open' \
    exits 3 setpriv --reuid 65534 /run/rsm-copy -F /dev/null -g sim1:1

for n in 0 1 2 3; do eventually "ib$n has a carrier" has_carrier $n; done
eventually 'ping works' ping_from 1 2
start_sm sim1 -p 1
second=$!
eventually 'the second manager stands by' is sim1 STANDBY
eventually "and copies the master's groups" grep -q ff12401bffff "/var/lib/rsm/$(guid sim1)/registry.json"
changes=$(carrier_changes)

kill -KILL "$first"
wait "$first" 2> /dev/null || true
eventually 'it takes over from a dead master' is sim1 MASTER
eventually 'the hosts turn to it' prints "SM lid: $(lid sim1)\$" ibstat sim3
eventually 'it knows the members of the broadcast group' counts 4 'PortGid\.+fe80' members
eventually 'old neighbours still talk' ping_from 1 2
eventually 'new neighbours resolve' ping_from 2 3

start_sm sim2 -p 0
eventually 'a third manager stands by' is sim2 STANDBY
eventually 'and the master knows it' prints STANDBY ctl sim1 status
kill -TERM "$second"
check 'a clean stop exits with 0' wait "$second"
eventually 'and has handed over' is sim2 MASTER
eventually 'the hosts turn to the third' prints "SM lid: $(lid sim2)\$" ibstat sim3
eventually 'new neighbours resolve again' ping_from 0 3
check 'no interface ever lost its carrier' diff <(echo "$changes") <(carrier_changes)

SM='opensm -F /dev/null' start_sm sim3 -p 12
opensm=$!
eventually 'an OpenSM of higher priority is handed the subnet' prints "SM lid: $(lid sim3)\$" ibstat sim0
eventually 'and rsm stands by' is sim2 STANDBY
kill -KILL "$opensm"
wait "$opensm" 2> /dev/null || true
eventually 'rsm takes it back when OpenSM dies' prints "SM lid: $(lid sim2)\$" ibstat sim0
eventually 'and new neighbours resolve' ping_from 1 3
finish
