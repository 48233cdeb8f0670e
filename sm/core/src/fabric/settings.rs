//! The settings that a manager gives a port, and what the port has made of them.

use std::fmt;

use mad_wire::smp::{PhysState, PortInfo};
use mad_wire::{Key, Lid, Mtu};

macro_rules! port_settings {
    ($($field:ident: $ty:ty),* $(,)?) => {
        /// The fields of PortInfo that the manager sets. One that does not apply to a port keeps the port's value.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct PortSettings { $(pub $field: $ty),* }

        impl PortSettings {
            pub fn of(info: &PortInfo) -> PortSettings {
                PortSettings { $($field: info.$field),* }
            }

            /// The Set that gives a port these settings and changes nothing else.
            pub fn onto(&self, info: &PortInfo) -> PortInfo {
                PortInfo { $($field: self.$field,)* ..info.unchanged() }
            }
        }
    };
}

port_settings! {
    m_key: Key,
    m_key_lease_period: u16,
    m_key_protect_bits: u8,
    gid_prefix: u64,
    lid: Lid,
    lmc: u8,
    master_sm_lid: Lid,
    master_sm_sl: u8,
    subnet_timeout: u8,
    link_down_default_state: PhysState,
    neighbor_mtu: Mtu,
    operational_vls: u8,
    vl_high_limit: u8,
    vl_stall_count: u8,
    hoq_life: u8,
    local_phy_errors: u8,
    overrun_errors: u8,
    partition_enforcement_inbound: bool,
    partition_enforcement_outbound: bool,
}

macro_rules! optional_settings {
    ($($setting:ident => $name:literal),* $(,)?) => {
        /// Something that a link can do without. A device that refuses it is reported, and is used all the same.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum OptionalSetting { $($setting),* }

        impl OptionalSetting {
            pub const ALL: [OptionalSetting; [$($name),*].len()] = [$(Self::$setting),*];
        }

        impl fmt::Display for OptionalSetting {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$setting => $name),* })
            }
        }
    };
}

// Each is named as in the specification. Those up to OverrunErrors are the fields of `PortSettings`.
optional_settings! {
    NeighborMtu => "NeighborMTU",
    OperationalVls => "OperationalVLs",
    InboundEnforcement => "PartitionEnforcementInbound",
    OutboundEnforcement => "PartitionEnforcementOutbound",
    MasterSmSl => "MasterSMSL",
    SubnetTimeout => "SubnetTimeOut",
    LinkDownDefaultState => "LinkDownDefaultState",
    VlHighLimit => "VLHighLimit",
    VlStallCount => "VLStallCount",
    HoqLife => "HOQLife",
    LocalPhyErrors => "LocalPhyErrors",
    OverrunErrors => "OverrunErrors",
    SlToVl => "the SL-to-VL table",
    VlArbitration => "the VL arbitration table",
    MulticastFdbTop => "MulticastFDBTop",
    SwitchLifeTime => "the switch's LifeTimeValue",
    LinkWidthEnabled => "LinkWidthEnabled",
    LinkSpeedEnabled => "LinkSpeedEnabled",
    LinkSpeedExtEnabled => "LinkSpeedExtEnabled",
    Fdr10 => "the setting for FDR10",
    CongestionControl => "congestion control",
    SwitchCongestion => "SwitchCongestionSetting",
    CaCongestion => "CACongestionSetting",
    CongestionTable => "the congestion control table",
}

impl OptionalSetting {
    /// Whether it is one of the [`PortSettings`].
    pub(crate) fn is_of_port_info(self) -> bool {
        self <= Self::OverrunErrors
    }

    /// What to do about a port that does not take it.
    pub fn advice(self) -> &'static str {
        match self {
            Self::LinkWidthEnabled | Self::LinkSpeedEnabled | Self::LinkSpeedExtEnabled => {
                "The link is in use as it was. Choose values that both its ends support, and reload."
            }
            Self::CongestionControl => {
                "The link is in use without it. Check that the device has it, and `cc_key`; `rsmctl sweep` tries again."
            }
            _ => "The link is in use without it. Check the device's firmware; `rsmctl sweep` tries again.",
        }
    }

    /// Copies this setting's field, if it is one of PortInfo.
    pub fn copy(self, from: &PortSettings, to: &mut PortSettings) {
        match self {
            Self::NeighborMtu => to.neighbor_mtu = from.neighbor_mtu,
            Self::OperationalVls => to.operational_vls = from.operational_vls,
            Self::InboundEnforcement => to.partition_enforcement_inbound = from.partition_enforcement_inbound,
            Self::OutboundEnforcement => to.partition_enforcement_outbound = from.partition_enforcement_outbound,
            Self::MasterSmSl => to.master_sm_sl = from.master_sm_sl,
            Self::SubnetTimeout => to.subnet_timeout = from.subnet_timeout,
            Self::LinkDownDefaultState => to.link_down_default_state = from.link_down_default_state,
            Self::VlHighLimit => to.vl_high_limit = from.vl_high_limit,
            Self::VlStallCount => to.vl_stall_count = from.vl_stall_count,
            Self::HoqLife => to.hoq_life = from.hoq_life,
            Self::LocalPhyErrors => to.local_phy_errors = from.local_phy_errors,
            Self::OverrunErrors => to.overrun_errors = from.overrun_errors,
            _ => {}
        }
    }
}

impl PortSettings {
    /// The value of an optional field of PortInfo, for a preview. Numbers are the codes that `smpquery` shows.
    pub fn show(&self, setting: OptionalSetting) -> String {
        use OptionalSetting::*;
        let on_or_off = |is_on| if is_on { "on" } else { "off" }.into();
        match setting {
            NeighborMtu => self.neighbor_mtu.to_string(),
            OperationalVls => self.operational_vls.to_string(),
            InboundEnforcement => on_or_off(self.partition_enforcement_inbound),
            OutboundEnforcement => on_or_off(self.partition_enforcement_outbound),
            MasterSmSl => self.master_sm_sl.to_string(),
            SubnetTimeout => self.subnet_timeout.to_string(),
            LinkDownDefaultState => self.link_down_default_state.to_string(),
            VlHighLimit => self.vl_high_limit.to_string(),
            VlStallCount => self.vl_stall_count.to_string(),
            HoqLife => self.hoq_life.to_string(),
            LocalPhyErrors => self.local_phy_errors.to_string(),
            OverrunErrors => self.overrun_errors.to_string(),
            _ => "not in PortInfo".into(),
        }
    }
}

/// A set of [`OptionalSetting`]s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OptionalSettings(u32);

const _: () = assert!(OptionalSetting::ALL.len() <= u32::BITS as usize);

impl OptionalSettings {
    pub fn contains(self, setting: OptionalSetting) -> bool {
        self.0 & 1 << setting as u32 != 0
    }

    pub fn insert(&mut self, setting: OptionalSetting) {
        self.0 |= 1 << setting as u32;
    }

    pub fn remove(&mut self, setting: OptionalSetting) {
        self.0 &= !(1 << setting as u32);
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = OptionalSetting> {
        OptionalSetting::ALL.into_iter().filter(move |&setting| self.contains(setting))
    }
}

/// How a port has turned out to want its PortInfo. Each refusal leads to the next way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SetStyle {
    /// The settings and the new state in one Set.
    #[default]
    Together,
    /// The settings first, and then the state.
    Apart,
    /// The addresses and keys alone, to learn whether it is an optional field that the port objects to.
    RequiredOnly,
    /// One optional field in each Set. These have been tried.
    FieldByField(OptionalSettings),
}
