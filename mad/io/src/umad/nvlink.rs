//! Telling the bridge to a host's NVLink switches from an adapter.
//!
//! An HGX B200 or B300 board manages its switches through a ConnectX whose ports look like any InfiniBand ports, and
//! are up. That subnet belongs to NVIDIA's Fabric Manager.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

/// In the Vital Product Data of some of the bridge's PCI functions.
const MARK: &[u8] = b"SMDL=SW_MNG";
const MOST_VPD: u64 = 32 << 10;

fn is_marked(function: &Path) -> bool {
    let mut data = Vec::new();
    // What was read before an error still counts.
    let _ = File::open(function.join("vpd")).and_then(|file| file.take(MOST_VPD).read_to_end(&mut data));
    data.windows(MARK.len()).any(|bytes| bytes == MARK)
}

/// `device` is a folder in `/sys/class/infiniband`. Only root can read the mark, and reading it is slow.
pub fn is_nvlink_bridge(device: &Path) -> bool {
    // The functions of one slot differ in their last digit, as in 0000:05:00.0 and 0000:05:00.1.
    fs::canonicalize(device.join("device"))
        .is_ok_and(|function| (0..8).any(|number| is_marked(&function.with_extension(number.to_string()))))
}
