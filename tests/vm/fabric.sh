#!/bin/bash
# rsm passes the checks that ibvm makes of any manager: bring-up, the SA's tables, a pulled cable and a failover.
root=$(dirname "$0")/../..
SM="$(realpath -m "${RSM:-${CARGO_TARGET_DIR:-$root/target}/release/rsm}") -F /dev/null" \
    exec "$root/tests/tools/ibvm/tests/fabric.sh"
