//! Where real devices differ from the typical one, with nothing wrong with them.

use mad_wire::PortNum;
use mad_wire::smp::PortInfo;

use super::{Fabric, PortId};

/// An oddity of a node's subnet management agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quirk {
    /// It refuses a change of state in a Set that also changes the MTU or the LID.
    SettingsApart,
    /// The response to a change of state still shows the old one.
    LateState,
    /// A Set leaves the MTU of a port past Init as it is, and does not say so.
    FixedMtu,
    /// It refuses a Get of the linear forwarding table.
    UnreadableLft,
    /// It refuses every Get and Set of a P_Key table.
    RefusesPkeys,
    /// A switch advertises MulticastFDBTop, and refuses the whole of a Set of SwitchInfo that changes it.
    RefusesMulticastFdbTop,
    /// It refuses a Set of an SL-to-VL table. On a switch, the table belongs to the output port.
    RefusesSlToVl,
    /// It refuses a Set of a VL arbitration table.
    RefusesVlArbitration,
    /// It refuses the whole of a Set of PortInfo that changes this field.
    RefusesField(PortField),
    /// It refuses a Set that changes the enabled widths or speeds, FDR10 among them.
    RefusesLinkRates,
    /// It refuses every Set of congestion control.
    RefusesCongestionSettings,
    /// It answers such a Set with success and with what it held before.
    IgnoresCongestionSettings,
    /// An adapter's ports report the GUID of its port 1, as the planes of an XDR port are believed to.
    SharedPortGuid,
    /// Each time its link trains, a port starts with this code of OperationalVLs, or with its VLCap if that is less.
    StartsWithVls(u8),
}

/// A field of PortInfo that need not change for a link to go Active.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortField {
    HoqLife,
    VlStallCount,
    VlHighLimit,
    SubnetTimeout,
    LocalPhyErrors,
    OverrunErrors,
    NeighborMtu,
    OperationalVls,
    InboundEnforcement,
    OutboundEnforcement,
}

impl PortField {
    pub const ALL: [PortField; 10] = [
        PortField::HoqLife,
        PortField::VlStallCount,
        PortField::VlHighLimit,
        PortField::SubnetTimeout,
        PortField::LocalPhyErrors,
        PortField::OverrunErrors,
        PortField::NeighborMtu,
        PortField::OperationalVls,
        PortField::InboundEnforcement,
        PortField::OutboundEnforcement,
    ];

    /// Whether the two have different values in this field.
    pub fn differs(self, a: &PortInfo, b: &PortInfo) -> bool {
        match self {
            PortField::HoqLife => a.hoq_life != b.hoq_life,
            PortField::VlStallCount => a.vl_stall_count != b.vl_stall_count,
            PortField::VlHighLimit => a.vl_high_limit != b.vl_high_limit,
            PortField::SubnetTimeout => a.subnet_timeout != b.subnet_timeout,
            PortField::LocalPhyErrors => a.local_phy_errors != b.local_phy_errors,
            PortField::OverrunErrors => a.overrun_errors != b.overrun_errors,
            PortField::NeighborMtu => a.neighbor_mtu != b.neighbor_mtu,
            PortField::OperationalVls => a.operational_vls != b.operational_vls,
            PortField::InboundEnforcement => a.partition_enforcement_inbound != b.partition_enforcement_inbound,
            PortField::OutboundEnforcement => a.partition_enforcement_outbound != b.partition_enforcement_outbound,
        }
    }
}

/// A quirk, and the port that has it. With no port, the whole node has it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PlacedQuirk {
    pub quirk: Quirk,
    pub port: Option<PortNum>,
}

impl Fabric {
    /// The quirks of the port itself, and those of its whole node.
    pub(crate) fn quirks(&self, port: PortId) -> impl Iterator<Item = Quirk> {
        let number = self[port].number;
        let placed = self.node_of(port).faults.quirks.iter();
        placed.filter(move |placed| placed.port.is_none_or(|own| own == number)).map(|placed| placed.quirk)
    }

    pub(crate) fn has_quirk(&self, port: PortId, quirk: Quirk) -> bool {
        self.quirks(port).any(|own| own == quirk)
    }
}
