//! A port's state, settings and capabilities.

use crate::{Field, Key, Lid, LinkSpeed, LinkWidth, Mtu, PortNum, attribute, codes};

codes! {
    pub enum PortState {
        /// In a Set: leave the state alone.
        NoChange = 0,
        Down = 1,
        Init = 2,
        Armed = 3,
        Active = 4,
    }
}

impl PortState {
    /// Whether the link carries SMPs.
    pub fn is_up(self) -> bool {
        self.code() >= PortState::Init.code()
    }

    /// Whether the port takes data: it is Active, or Armed, and then the first packet makes it Active.
    pub fn takes_data(self) -> bool {
        self.code() >= PortState::Armed.code()
    }
}

codes! {
    pub enum PhysState {
        /// In a Set: leave the state alone.
        NoChange = 0,
        Sleep = 1,
        Polling = 2,
        Disabled = 3,
        Training = 4,
        LinkUp = 5,
        ErrorRecovery = 6,
        PhyTest = 7,
    }
}

bitflags::bitflags! {
    /// A switch has one mask for all its ports, in port 0's PortInfo.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Capabilities: u32 {
        const IS_SM = 1 << 1;
        const NOTICE = 1 << 2;
        const TRAP = 1 << 3;
        const SL_MAPPING = 1 << 6;
        const SM_DISABLED = 1 << 10;
        const SYSTEM_IMAGE_GUID = 1 << 11;
        const EXTENDED_SPEEDS = 1 << 14;
        const MASK2 = 1 << 15;
        const CAPABILITY_NOTICE = 1 << 22;
        const CLIENT_REREGISTER = 1 << 25;
        const OTHER_LOCAL_CHANGES = 1 << 26;
        const MULTICAST_FDB_TOP = 1 << 30;
    }

    /// Valid with [`Capabilities::MASK2`].
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Capabilities2: u16 {
        const PORT_INFO_EXTENDED = 1 << 1;
        const VIRTUALIZATION = 1 << 2;
        const WIDTH_2X = 1 << 4;
        const HDR = 1 << 5;
        const NDR = 1 << 10;
        const EXTENDED_SPEEDS2 = 1 << 11;
        const XDR = 1 << 12;
    }
}

attribute! {
    /// The modifier is the port's number. Only a device with [`Capabilities2::PORT_INFO_EXTENDED`] has it.
    pub struct PortInfoExtended = 0x0033 {
        31 +  1 => has_fec_modes: bool,
        /// 0 none, 1 Fire code, 2 RS-FEC, 3 low-latency RS-FEC and 4 RS-FEC2, as in libibmad's `iba_types.h`.
        32 + 16 => fec_mode: u16,
    }
}

macro_rules! flags_field {
    ($($name:ty),*) => {$(
        impl Field for $name {
            fn get(bytes: &[u8], offset: usize, width: usize) -> Self {
                Self::from_bits_retain(Field::get(bytes, offset, width))
            }

            fn put(&self, bytes: &mut [u8], offset: usize, width: usize) {
                self.bits().put(bytes, offset, width);
            }
        }
    )*};
}
flags_field!(Capabilities, Capabilities2);

attribute! {
    /// The modifier is the port's number, with [`PortInfo::EXTENDED_SPEEDS`] where the port has them.
    pub struct PortInfo = 0x0015 {
          0 + 64 => m_key: Key,
         64 + 64 => gid_prefix: u64,
        128 + 16 => lid: Lid,
        144 + 16 => master_sm_lid: Lid,
        160 + 32 => capabilities: Capabilities,
        192 + 16 => diag_code: u16,
        208 + 16 => m_key_lease_period: u16,
        /// The port by which the SMP came in.
        224 +  8 => local_port: PortNum,
        232 +  8 => link_width_enabled: LinkWidth,
        240 +  8 => link_width_supported: LinkWidth,
        248 +  8 => link_width_active: LinkWidth,
        256 +  4 => link_speed_supported: u8,
        260 +  4 => state: PortState,
        264 +  4 => phys_state: PhysState,
        268 +  4 => link_down_default_state: PhysState,
        272 +  2 => m_key_protect_bits: u8,
        277 +  3 => lmc: u8,
        280 +  4 => link_speed_active: u8,
        284 +  4 => link_speed_enabled: u8,
        288 +  4 => neighbor_mtu: Mtu,
        292 +  4 => master_sm_sl: u8,
        296 +  4 => vl_cap: u8,
        300 +  4 => init_type: u8,
        304 +  8 => vl_high_limit: u8,
        312 +  8 => vl_arb_high_cap: u8,
        320 +  8 => vl_arb_low_cap: u8,
        328 +  4 => init_type_reply: u8,
        332 +  4 => mtu_cap: Mtu,
        336 +  3 => vl_stall_count: u8,
        339 +  5 => hoq_life: u8,
        344 +  4 => operational_vls: u8,
        348 +  1 => partition_enforcement_inbound: bool,
        349 +  1 => partition_enforcement_outbound: bool,
        350 +  1 => filter_raw_inbound: bool,
        351 +  1 => filter_raw_outbound: bool,
        352 + 16 => m_key_violations: u16,
        368 + 16 => p_key_violations: u16,
        384 + 16 => q_key_violations: u16,
        400 +  8 => guid_cap: u8,
        408 +  1 => client_reregister: bool,
        409 +  2 => multicast_pkey_trap_suppression: u8,
        411 +  5 => subnet_timeout: u8,
        419 +  5 => resp_time_value: u8,
        424 +  4 => local_phy_errors: u8,
        428 +  4 => overrun_errors: u8,
        432 + 16 => max_credit_hint: u16,
        449 +  2 => link_speed_ext2_active: u8,
        451 +  2 => link_speed_ext2_supported: u8,
        453 +  3 => link_speed_ext2_enabled: u8,
        456 + 24 => link_round_trip_latency: u32,
        480 + 16 => capabilities2: Capabilities2,
        496 +  4 => link_speed_ext_active: u8,
        500 +  4 => link_speed_ext_supported: u8,
        507 +  5 => link_speed_ext_enabled: u8,
    }
}

/// The speeds whose bits are set in `mask`. `speeds` says what each bit stands for, from bit 0.
fn members(mask: u8, speeds: &'static [LinkSpeed]) -> impl Iterator<Item = LinkSpeed> {
    speeds.iter().enumerate().filter(move |(bit, _)| mask >> bit & 1 != 0).map(|(_, speed)| *speed)
}

impl PortInfo {
    /// In the modifier: the manager understands extended speeds. Without it, some switches withhold them.
    pub const EXTENDED_SPEEDS: u32 = 1 << 31;
    /// What the bits of the LinkSpeed fields stand for, from bit 0.
    pub const BASE_SPEEDS: [LinkSpeed; 3] = [LinkSpeed::Sdr, LinkSpeed::Ddr, LinkSpeed::Qdr];
    /// The same for the LinkSpeedExt fields.
    pub const EXT_SPEEDS: [LinkSpeed; 4] = [LinkSpeed::Fdr, LinkSpeed::Edr, LinkSpeed::Hdr, LinkSpeed::Ndr];

    /// Whether the LinkSpeedExt fields, and whether the LinkSpeedExt2 fields, mean anything on the ports of the end
    /// port `self`.
    fn has_extended(&self) -> (bool, bool) {
        let has_ext2 = self.capabilities.contains(Capabilities::MASK2)
            && self.capabilities2.contains(Capabilities2::EXTENDED_SPEEDS2);
        (self.capabilities.contains(Capabilities::EXTENDED_SPEEDS), has_ext2)
    }

    /// The speed that the link runs at. `end_port` has the capabilities: port 0 of a switch, or else the port itself.
    /// FDR10 shows as QDR here, and only in [`MlnxExtPortInfo`](super::MlnxExtPortInfo).
    pub fn active_speed(&self, end_port: &PortInfo) -> LinkSpeed {
        let (has_ext, has_ext2) = end_port.has_extended();
        let (code, speeds): (u8, &'static [LinkSpeed]) = if has_ext2 && self.link_speed_ext2_active != 0 {
            (self.link_speed_ext2_active, &[LinkSpeed::Xdr])
        } else if has_ext && self.link_speed_ext_active != 0 {
            (self.link_speed_ext_active, &Self::EXT_SPEEDS)
        } else {
            (self.link_speed_active, &Self::BASE_SPEEDS)
        };
        match members(code, speeds).next() {
            Some(speed) if code.is_power_of_two() => speed,
            _ => LinkSpeed::Unknown(code),
        }
    }

    /// The speeds that the link may train at, slowest first. `end_port` is as for [`Self::active_speed`].
    pub fn enabled_speeds(&self, end_port: &PortInfo) -> impl Iterator<Item = LinkSpeed> {
        let (has_ext, has_ext2) = end_port.has_extended();
        // 30 turns the extended speeds off, though it has their bits.
        let extended = if has_ext && self.link_speed_ext_enabled != 30 { self.link_speed_ext_enabled } else { 0 };
        members(self.link_speed_enabled, &Self::BASE_SPEEDS)
            .chain(members(extended, &Self::EXT_SPEEDS))
            .chain(members(if has_ext2 { self.link_speed_ext2_enabled } else { 0 }, &[LinkSpeed::Xdr]))
    }

    /// This PortInfo as a Set that changes nothing. Written back as read, the states would be illegal, and the enabled
    /// widths and speeds could make the link train again.
    pub fn unchanged(&self) -> PortInfo {
        PortInfo {
            state: PortState::NoChange,
            phys_state: PhysState::NoChange,
            link_down_default_state: PhysState::NoChange,
            link_width_enabled: LinkWidth(0),
            link_speed_enabled: 0,
            link_speed_ext_enabled: 0,
            link_speed_ext2_enabled: 0,
            client_reregister: false,
            ..*self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Layout;

    #[test]
    fn extended_speeds_count_only_with_their_capability() {
        let port = PortInfo { link_speed_active: 4, link_speed_ext_active: 8, ..PortInfo::default() };
        let mut owner = PortInfo::default();
        assert_eq!(port.active_speed(&owner), LinkSpeed::Qdr);
        owner.capabilities = Capabilities::EXTENDED_SPEEDS | Capabilities::MASK2;
        assert_eq!(port.active_speed(&owner), LinkSpeed::Ndr);
        owner.capabilities2 = Capabilities2::EXTENDED_SPEEDS2;
        assert_eq!(PortInfo { link_speed_ext2_active: 1, ..port }.active_speed(&owner), LinkSpeed::Xdr);
        assert_eq!(PortInfo { link_speed_ext2_active: 2, ..port }.active_speed(&owner), LinkSpeed::Unknown(2));
    }

    #[test]
    fn no_two_fields_overlap() {
        assert!(PortInfo::FIELDS.windows(2).all(|pair| pair[0].offset + pair[0].width <= pair[1].offset));
        assert_eq!(PortInfo::SIZE, 64);
    }
}
