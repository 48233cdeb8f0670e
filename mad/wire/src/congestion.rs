//! The attributes of the congestion control class. The layouts are those of `ib_types.h` in OpenSM and of `fields.c` in
//! libibmad.

use crate::{Key, Mad, PortNum, attribute};

attribute! {
    pub struct CongestionInfo = 0x0011 {
         0 + 16 => abilities: u16,
        /// The blocks of [`CongestionTableBlock`] that an adapter holds.
        16 +  8 => table_blocks: u8,
    }
}

impl CongestionInfo {
    /// What a Get carries, and an agent overwrites. ibsim, which has no agent, sends it back as a success. It keeps
    /// only the low four bits of a class, and would take this class's Sets for those of the P_Key and SL-to-VL tables.
    pub const UNANSWERED: CongestionInfo = CongestionInfo { abilities: u16::MAX, table_blocks: u8::MAX };
}

attribute! {
    pub struct CongestionKeyInfo = 0x0012 {
         0 + 64 => key: Key,
        /// Whether a Get needs the key too.
        64 +  1 => is_protected: bool,
        80 + 16 => lease_period: u16,
        96 + 16 => violations: u16,
    }
}

attribute! {
    /// A time: the multiplier, shifted right.
    pub struct Delay {
        0 +  2 => shift: u8,
        2 + 14 => multiplier: u16,
    }
}

attribute! {
    /// A set of a switch's ports. The last bit stands for port 0.
    pub struct PortMask {
        0 + 256 => bytes: [u8; 32],
    }
}

impl PortMask {
    pub fn contains(&self, port: PortNum) -> bool {
        self.bytes[31 - port.index() / 8] >> (port.0 % 8) & 1 != 0
    }

    pub fn insert(&mut self, port: PortNum) {
        self.bytes[31 - port.index() / 8] |= 1 << (port.0 % 8);
    }
}

attribute! {
    pub struct SwitchCongestionSetting = 0x0014 {
        /// Which of the other fields a Set changes.
          0 +  32 => control_map: u32,
         32 + 256 => victim_mask: PortMask,
        288 + 256 => credit_mask: PortMask,
        544 +   4 => threshold: u8,
        552 +   8 => packet_size: u8,
        560 +   4 => starvation_threshold: u8,
        576 +  16 => starvation_return_delay: Delay,
        592 +  16 => marking_rate: u16,
    }
}

/// The bits of the control map.
impl SwitchCongestionSetting {
    pub const VICTIM_MASK: u32 = 1 << 0;
    pub const CREDIT_MASK: u32 = 1 << 1;
    /// With the packet size.
    pub const THRESHOLD: u32 = 1 << 2;
    /// Its threshold and its return delay.
    pub const STARVATION: u32 = 1 << 3;
    pub const MARKING_RATE: u32 = 1 << 4;
}

attribute! {
    /// How an adapter moves through its congestion control table, on one SL.
    pub struct CaCongestionEntry {
         0 + 16 => ccti_timer: u16,
        16 +  8 => ccti_increase: u8,
        24 +  8 => trigger_threshold: u8,
        32 +  8 => ccti_min: u8,
    }
}

attribute! {
    pub struct CaCongestionSetting = 0x0016 {
        /// Bit 0 has a whole SL slowed down, and not only a queue pair.
         0 +   16 => port_control: u16,
        /// The SLs whose entries a Set changes. Bit 0 is SL 0.
        16 +   16 => control_map: u16,
        32 + 1024 => entries: [CaCongestionEntry; 16],
    }
}

attribute! {
    /// Part of an adapter's table of delays between packets. The modifier is the block.
    pub struct CongestionTableBlock = 0x0017 {
        /// The highest index in use, of the whole table.
         0 +   16 => ccti_limit: u16,
        32 + 1024 => entries: [Delay; 64],
    }
}

impl CongestionTableBlock {
    pub const LEN: usize = 64;
}

/// The header that only this class has.
impl Mad {
    pub fn cc_key(&self) -> Key {
        self.field(192, 64)
    }

    pub fn with_cc_key(mut self, key: Key) -> Mad {
        self.put(192, 64, key);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Class;

    #[test]
    fn a_set_has_the_bytes_that_opensm_sends() {
        let starvation_return_delay = Delay { shift: 3, multiplier: 0x102 };
        let mut setting = SwitchCongestionSetting { threshold: 0xa, starvation_return_delay, ..Default::default() };
        setting.victim_mask.insert(PortNum(9));
        let mad = Mad::set(Class::Congestion, 0, &setting).with_cc_key(Key(7));
        assert_eq!((&mad.bytes()[..4], mad.bytes()[31]), (&[1, 0x21, 2, 2][..], 7));
        assert_eq!(mad.bytes()[64 + 34..][..2], [2, 0]);
        assert_eq!(mad.bytes()[64 + 68..][..6], [0xa0, 0, 0, 0, 0xc1, 2]);
    }
}
