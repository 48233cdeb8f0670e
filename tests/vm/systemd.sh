#!/bin/bash
# The Debian package installs, and its units start, reload, restart and stop a manager inside their sandbox.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../tools/ibvm/tests/lib.sh"
if [[ ! -d /run/ibvm ]]; then
    arguments=("$(RSM=$RSM RSMCTL=$RSMCTL "$(dirname "$self")/../../packaging/deb" --fast | tail -n 1)")
fi
enter_guest "${fabric[@]}" --systemd
package=$1

journal() { journalctl --no-pager -u 'rsm*' "$@"; }
property() { systemctl show --value -p "$2" "$1"; }
restarted() { [[ $(property rsm MainPID) != @(0|"$1") ]] && systemctl is-active rsm; }
is_master() { prints '^State: MASTER' rsmctl smquery state; }
bridge_sockets() { grep -E '@(bridge:|sim:in)[0-9]' /proc/net/unix; }
has_pkey() { grep -q "$2" "/sys/class/infiniband/$1/ports/1/pkeys/"[0-3]; }
trap '(($? == 0)) || journal -n 30' EXIT

# The guest's changes are thrown away, and the host's own files must not count.
rm -rf /etc/rsm /etc/opensm /etc/rdma/{opensm,partitions}.conf /etc/default/rsm* /var/lib/rsm
# Under emulation, reading the host's package database and running its triggers takes minutes.
dpkg -s libc6 > /run/status
mount -t tmpfs dpkg /var/lib/dpkg
mkdir /var/lib/dpkg/{info,updates}
cp /run/status /var/lib/dpkg/status
check 'the package installs' dpkg -i "$package"
dpkg -L rsm > /run/files
check 'it puts nothing under /etc' counts 0 '^/etc' cat /run/files
check 'it has manual pages, completions and a sample' counts 4 \
    'man8/rsm.8.gz|man1/rsmctl.1.gz|completions/rsmctl$|examples/rsm.toml' cat /run/files
check 'any user finds rsm' /usr/bin/rsm --version
check 'it starts no manager' fails systemctl is-active rsm
check 'and enables none' fails systemctl is-enabled rsm

mkdir -p /etc/opensm
printf 'guid %s\nsm_priority 7\n' "$(guid sim0)" > /etc/opensm/opensm.conf
echo 'Default=0x7fff, ipoib : ALL=full ;' > /etc/opensm/partitions.conf
rmmod ib_umad
check 'systemctl start rsm, which loads ib_umad' systemctl start rsm
check 'rsmctl says MASTER' is_master
eventually 'the adapters are ACTIVE' all_active
check "the site's opensm.conf is in force" prints 'priority 7 .*SMINFO_MASTER' sminfo -C sim2
eventually 'the status line has the role and the outcome' \
    prints '^MASTER on sim0:1: 8 adapters.*subnet up' property rsm StatusText
eventually 'the journal has the log' prints 'SUBNET UP' journal
check 'with fields' prints 'starts on sim0:1' journal RSM_EVENT=start
check 'the watchdog is fed' prints '^[1-9]' property rsm WatchdogTimestampMonotonic

echo "Storage=0x0002 : $(guid sim1)=full ;" >> /etc/opensm/partitions.conf
check 'systemctl reload' systemctl reload rsm
eventually 'the port has its new partition' has_pkey sim1 0x8002
chown daemon:adm /etc/opensm/partitions.conf
chmod 664 /etc/opensm/partitions.conf
check 'the sandbox lets the daemon edit its partitions' rsmctl partitions add Storage node00004
check 'which keep their owner and mode' prints '^daemon:adm 664$' stat -c '%U:%G %a' /etc/opensm/partitions.conf
echo 'Broken=0x0003 : ALL=ful1 ;' >> /etc/opensm/partitions.conf
check 'a reload of a broken file fails' fails systemctl reload rsm
check 'systemctl restart goes on with the last good one' systemctl restart rsm
check 'it is MASTER again' is_master
eventually 'and the partition stands' has_pkey sim2 '0x[08]002'
sed -i /Broken/d /etc/opensm/partitions.conf

pid=$(property rsm MainPID)
kill -KILL "$pid"
eventually 'systemd restarts a manager that died' restarted "$pid"

echo 'RSM_OPTIONS=-p 1' > /etc/default/rsm-sim1:1
check 'an instance starts on another port' systemctl start rsm@sim1:1
eventually 'and stands by' prints '^STANDBY on sim1:1' property rsm@sim1:1 StatusText
check 'it reloads by its own socket' systemctl reload rsm@sim1:1
check 'systemctl stop' systemctl stop rsm
check 'is a success' prints '^success$' property rsm Result
eventually 'and the instance is MASTER' is_master

# The adapters last as long as ibvm's bridge does.
pid=$(property rsm@sim1:1 MainPID)
bridge=$(pidof bridge)
mapfile -d '' bridge_command < "/proc/$bridge/cmdline"
kill "$bridge"
eventually 'it waits when its adapter goes away' prints '^Waiting for a port' property rsm@sim1:1 StatusText
eventually 'the old bridge has closed its sockets' fails bridge_sockets
check 'the adapter comes back' "${bridge_command[@]}"
eventually 'and it is MASTER again' is_master
check 'in the same process' prints "^$pid\$" property rsm@sim1:1 MainPID

check 'a manager starts before its adapter is there' systemctl start rsm@late0:1
eventually 'and says that it waits' prints '^Waiting for a port' property rsm@late0:1 StatusText
check 'rsmctl says so too' prints 'waits for a port' sh -c 'rsmctl -g late0:1 status 2>&1 || true'
check 'and finds the other manager by its port' prints '^State: +MASTER' rsmctl -g sim1:1 status
check 'removing the package' dpkg -r rsm
check 'stops the managers' counts 0 . systemctl list-units --no-legend --state active,failed 'rsm*'
finish
