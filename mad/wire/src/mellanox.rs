//! The attributes of Mellanox's vendor class.

use crate::attribute;

pub const VENDOR_ID: u32 = 0x2c9;

attribute! {
    /// What `vendstat -N` shows. It starts with a key, which is zero unless NVIDIA's manager has set one.
    pub struct GeneralInfo = 0x0017 {
         80 +  16 => device_id: u16,
        328 +  24 => short_version: [u8; 3],
        448 + 128 => psid: [u8; 16],
        /// From InfiniScale IV and ConnectX-3 on, whose numbers outgrew a byte.
        608 +  96 => long_version: [u32; 3],
    }
}

impl GeneralInfo {
    /// Major, minor and sub-minor.
    pub fn firmware_version(&self) -> [u32; 3] {
        // Older devices have the version of their software here, in the first word alone.
        if (1..=0xff).contains(&self.long_version[0]) && self.long_version[1..] != [0, 0] {
            self.long_version
        } else {
            self.short_version.map(u32::from)
        }
    }
}
