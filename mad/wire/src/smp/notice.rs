//! Traps.

use crate::{Field, Lid, attribute};

/// The numbers of generic traps.
pub mod trap {
    pub const GID_IN_SERVICE: u16 = 64;
    pub const GID_OUT_OF_SERVICE: u16 = 65;
    pub const GROUP_CREATED: u16 = 66;
    pub const GROUP_DELETED: u16 = 67;
    pub const LINK_STATE_CHANGED: u16 = 128;
    pub const LINK_INTEGRITY: u16 = 129;
    pub const BUFFER_OVERRUN: u16 = 130;
    pub const FLOW_CONTROL_WATCHDOG: u16 = 131;
    /// A port's capabilities, IsSM among them, or its node's description changed.
    pub const LOCAL_CHANGE: u16 = 144;
    pub const SYSTEM_IMAGE_CHANGED: u16 = 145;
    pub const BAD_M_KEY: u16 = 256;
    pub const BAD_P_KEY: u16 = 257;
    pub const BAD_Q_KEY: u16 = 258;
    pub const BAD_P_KEY_AT_SWITCH: u16 = 259;
}

attribute! {
    /// A trap as an SMP carries it. In the SA's reports the issuer's GID follows.
    pub struct Notice = 0x0002 {
         0 +   1 => is_generic: bool,
         1 +   7 => severity: u8,
         8 +  24 => producer_type: u32,
        32 +  16 => trap_number: u16,
        48 +  16 => issuer_lid: Lid,
        64 +   1 => toggle: bool,
        65 +  15 => count: u16,
        80 + 432 => details: [u8; 54],
    }
}

impl Notice {
    /// The port or switch that the trap is about.
    pub fn subject(&self) -> Lid {
        match self.trap_number {
            trap::LINK_STATE_CHANGED => Lid::get(&self.details, 0, 16),
            trap::LINK_INTEGRITY..=trap::SYSTEM_IMAGE_CHANGED => Lid::get(&self.details, 16, 16),
            _ => self.issuer_lid,
        }
    }
}
