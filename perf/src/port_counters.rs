//! An Ethernet port's traffic and errors, as its own host counts them.

use std::path::Path;

use sm_api::EndCounters;

use crate::error::{Error, Result};
use crate::inventory::{Port, number};

pub const CRC_ERRORS: &str = "rx_crc_errors";
pub const LINK_DOWNS: &str = "carrier_down_count";
/// The times that a receiver has told this port of a gap in its packets. A timeout is no such proof: a busy peer causes
/// those too.
pub const LOST_PACKETS: &str = "packet_seq_err";

/// The bytes that a port has sent and received.
pub fn bytes(sysfs: &Path, port: &Port, netdev: Option<&str>) -> [Option<u64>; 2] {
    // The port's counters count four-byte words. Soft-RoCE has none, and its packets pass through the interface.
    [("port_xmit_data", "tx"), ("port_rcv_data", "rx")].map(|(counter, way)| {
        if port.software {
            number(sysfs.join(format!("class/net/{}/statistics/{way}_bytes", netdev?)))
        } else {
            number::<u64>(port.folder(sysfs).join("counters").join(counter))?.checked_mul(4)
        }
    })
}

/// The sum of those of the driver's own counters that it has, or `None` if it has none of them.
pub fn of_driver(sysfs: &Path, port: &Port, names: &[&str]) -> Option<u64> {
    let folder = port.folder(sysfs).join("hw_counters");
    names.iter().filter_map(|name| number::<u64>(folder.join(name))).reduce(u64::saturating_add)
}

/// It fails unless every counter can be read, since one that is missing would pass for no errors.
pub fn read(sysfs: &Path, port: &Port) -> Result<EndCounters> {
    let read = || {
        let netdev = port.gids.iter().find_map(|gid| gid.netdev.as_deref())?;
        let interface = sysfs.join("class/net").join(netdev);
        let [xmit_bytes, rcv_bytes] = bytes(sysfs, port, Some(netdev));
        let errors = [
            (CRC_ERRORS.into(), number(interface.join("statistics").join(CRC_ERRORS))?),
            (LINK_DOWNS.into(), number(interface.join(LINK_DOWNS))?),
            // The second is Soft-RoCE's.
            (LOST_PACKETS.into(), of_driver(sysfs, port, &[LOST_PACKETS, "rcvd_seq_err"])?),
        ];
        Some(EndCounters {
            xmit_bytes: xmit_bytes?,
            rcv_bytes: rcv_bytes?,
            errors: errors.into(),
            ..Default::default()
        })
    };
    read().ok_or_else(|| Error::Failed(format!("sysfs lacks some counter of {}", port.name())))
}
