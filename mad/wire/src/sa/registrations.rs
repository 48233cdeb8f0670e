//! What hosts leave with the SA: services, and subscriptions to events.

use super::record;
use crate::smp::Notice;
use crate::{Gid, Key, Lid, PKey, attribute};

attribute! {
    pub struct ServiceRecord = 0x0031 {
          0 +  64 => id: u64,
         64 + 128 => gid: Gid,
        192 +  16 => pkey: PKey,
        /// In seconds.
        224 +  32 => lease: u32,
        256 + 128 => key: [Key; 2],
        384 + 512 => name: [u8; 64],
        896 + 512 => data: [u8; 64],
    }
}

record! {
    ServiceRecord [
        64, 128, 16, 16, 32, 128, 512, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 16, 16, 16, 16, 16, 16, 16, 16,
        32, 32, 32, 32, 64, 64
    ],
    SERVICE_ID = 0, GID = 1, PKEY = 2, LEASE = 4, KEY = 5, NAME = 6,
}

impl ServiceRecord {
    pub const FOR_EVER: u32 = u32::MAX;
}

attribute! {
    /// A field of all ones matches any event.
    pub struct InformInfo = 0x0003 {
          0 + 128 => gid: Gid,
        128 +  16 => first_lid: Lid,
        144 +  16 => last_lid: Lid,
        176 +   8 => is_generic: u8,
        184 +   8 => subscribe: u8,
        192 +  16 => severity: u16,
        208 +  16 => trap_number: u16,
        224 +  24 => qpn: u32,
        251 +   5 => resp_time_value: u8,
        264 +  24 => producer_type: u32,
    }
}

attribute! {
    pub struct InformInfoRecord = 0x00f3 {
          0 + 128 => subscriber: Gid,
        128 +  16 => number: u16,
        192 + 288 => info: InformInfo,
    }
}

record!(InformInfoRecord [128, 16, 48, 128, 16, 16, 16, 8, 8, 16, 16, 24, 3, 5, 8, 24], SUBSCRIBER = 0);

attribute! {
    /// A notice as the SA sends it to a subscriber.
    pub struct Report = 0x0002 {
          0 + 512 => notice: Notice,
        /// What traps 64 to 67 are about. It lies within the notice's details.
        128 + 128 => subject: Gid,
        512 + 128 => issuer: Gid,
    }
}
