#!/bin/bash
# With more tries awaiting replies than one kernel agent may hold, the hosts that do answer come up and are not blamed.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../tools/ibvm/tests/lib.sh"
if [[ ! -d /run/ibvm ]]; then
    topology=$(mktemp)
    trap 'rm "$topology"' EXIT
    "$tests/../../topogen" fat2 16 > "$topology"
    # In a shell of its own, which it replaces.
    arguments=("$topology")
    (enter_guest --fabric "$topology" --hca 'node00000 mlx5_0' --hca 'node00001 mlx5_0')
    exit
fi
enter_guest
SM="$RSM -F /dev/null"

ctl() { "$RSMCTL" --socket /run/rsm/sim0:1.sock "$@"; }
# The last six hosts of each leaf: 96 of 128.
mapfile -t silent < <(awk -F'"' '/^Ca/ && substr($4, 5, 5) % 8 >= 2 { print $2 }' "$1")
problems() { ctl status --json | jq -r '.problems[].message'; }
drop() { ibsim-console "$(printf "Error \"%s\" $1\n" "${silent[@]}")" > /dev/null; }

drop 100
start_sm sim0 -v -n 128 -t 1000 --retries 1 --no-perfmgr
eventually 'the hosts that answer become Active' counts 32 ' Active +node' ctl nodes
eventually 'more kernel agents were opened' grep -q 'class 0x81 .* one more kernel agent' "$logs/sm-sim0.log"
eventually 'each silent port is reported' counts 96 'nothing answers at its far end' problems
drop 0
eventually 'the rest comes up once it answers' grep -q 'SUBNET UP' "$logs/sm-sim0.log"
finish
