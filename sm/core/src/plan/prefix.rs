//! The subnet prefix. It is half of every GID, so a change cuts off whoever has stored one.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use sm_config::Subnet;

use super::Plan;
use crate::fabric::Fabric;

/// The prefix that most of the ports in use hold. A port that has been reset has the default again, and does not count.
pub(crate) fn live_prefix(fabric: &Fabric) -> Option<u64> {
    let mut holders = BTreeMap::<u64, usize>::new();
    for (_, _, port) in fabric.end_ports() {
        let prefix = port.info.gid_prefix;
        let is_unicast = prefix != 0 && prefix >> 56 != 0xff;
        if is_unicast && port.is_active() && port.info.lid.is_unicast() {
            *holders.entry(prefix).or_default() += 1;
        }
    }
    holders.into_iter().max_by_key(|&(prefix, ports)| (ports, Reverse(prefix))).map(|(prefix, _)| prefix)
}

/// The configured prefix, or else the one in use. OpenSM's launchers give it theirs as a flag, which no file shows.
pub(super) fn choose(fabric: &Fabric, subnet: &Subnet, previous: Option<&Plan>) -> u64 {
    match (subnet.prefix, previous) {
        (Some(configured), _) => configured,
        // A reload has taken the setting out, or has written the default into opensm.conf.
        (None, Some(previous)) if previous.config.subnet.prefix.is_some() => subnet.default_prefix,
        (None, Some(previous)) => previous.prefix,
        (None, None) => live_prefix(fabric).unwrap_or(subnet.default_prefix),
    }
}
