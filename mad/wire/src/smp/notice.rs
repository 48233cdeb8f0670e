//! Traps.

use crate::{Field, Gid, Guid, Layout, Lid, PortNum, attribute};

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

attribute! {
    /// The details of traps 257 and 258: the packet that a port refused. The layout is that of `ntc_257_258` in
    /// OpenSM's `ib_types.h`.
    pub struct KeyViolation {
         16 +  16 => source_lid: Lid,
         32 +  16 => destination_lid: Lid,
        /// The Q_Key, or the P_Key in the low half.
         48 +  32 => key: u32,
         80 +   4 => sl: u8,
         88 +  24 => source_qp: u32,
        120 +  24 => destination_qp: u32,
        144 + 128 => source_gid: Gid,
        272 + 128 => destination_gid: Gid,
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

    /// In traps 129 to 131, the port of [`Self::subject`] that has the errors (`ntc_129_131` in `ib_types.h`).
    pub fn port(&self) -> Option<PortNum> {
        match (self.is_generic, self.trap_number) {
            (true, trap::LINK_INTEGRITY..=trap::FLOW_CONTROL_WATCHDOG) => Some(PortNum::get(&self.details, 32, 8)),
            _ => None,
        }
    }

    /// In trap 145, the new system image GUID (`ntc_145` in `ib_types.h`).
    pub fn system_image_guid(&self) -> Option<Guid> {
        match (self.is_generic, self.trap_number) {
            (true, trap::SYSTEM_IMAGE_CHANGED) => Some(Guid::get(&self.details, 48, 64)),
            _ => None,
        }
    }

    /// In traps 257 and 258, the key that was refused, and who sent it.
    pub fn key_violation(&self) -> Option<KeyViolation> {
        match (self.is_generic, self.trap_number) {
            (true, trap::BAD_P_KEY | trap::BAD_Q_KEY) => Some(KeyViolation::decode(&self.details)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn notice(trap_number: u16, start: &[u8]) -> Notice {
        let mut details = [0; 54];
        details[..start.len()].copy_from_slice(start);
        Notice { is_generic: true, trap_number, details, ..Notice::default() }
    }

    #[test]
    fn details_are_read_only_from_the_traps_that_have_them() {
        let errors = notice(trap::BUFFER_OVERRUN, &[0, 0, 0x01, 0x02, 17]);
        assert_eq!((errors.subject(), errors.port()), (Lid(0x102), Some(PortNum(17))));
        assert_eq!((errors.system_image_guid(), errors.key_violation()), (None, None));
        assert_eq!(Notice { is_generic: false, ..errors }.port(), None);

        let image = notice(trap::SYSTEM_IMAGE_CHANGED, &[0, 0, 0, 9, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8]);
        assert_eq!((image.system_image_guid(), image.port()), (Some(Guid(0x0102_0304_0506_0708)), None));
    }

    #[test]
    fn a_key_violation_names_the_key_and_both_ends() {
        let head = [0, 0, 0, 5, 0, 6, 0, 0, 0x80, 0x42, 0x30, 0x0a, 0x0b, 0x0c, 0, 0x0d, 0x0e, 0x0f];
        let found = notice(trap::BAD_P_KEY, &[&head[..], &[0x11; 16], &[0x22; 16]].concat()).key_violation();
        let wanted = KeyViolation {
            source_lid: Lid(5),
            destination_lid: Lid(6),
            key: 0x8042,
            sl: 3,
            source_qp: 0x0a0b0c,
            destination_qp: 0x0d0e0f,
            source_gid: Gid::new(0x1111_1111_1111_1111, Guid(0x1111_1111_1111_1111)),
            destination_gid: Gid::new(0x2222_2222_2222_2222, Guid(0x2222_2222_2222_2222)),
        };
        assert_eq!(found, Some(wanted));
    }
}
