//! Who may talk to whom.

use std::fmt;
use std::ops::RangeInclusive;

use mad_wire::{Gid, Guid, Mtu, PKey, Rate};

/// The partitions of a subnet and how they are enforced, from which the planner makes each port's P_Key table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    /// One for each P_Key, in the file's order. The default partition is always among them.
    pub partitions: Vec<Partition>,
    pub enforcement: Enforcement,
    /// Whether [`Membership::Both`] gives a port two keys. Otherwise it means full.
    pub allow_both: bool,
    /// Whether QoS is on. Without it the parser makes every partition's SL 0, as OpenSM does.
    pub qos: bool,
    /// Another manager may have changed the partitions since, so ports that are in use keep the keys that they hold.
    pub is_provisional: bool,
}

/// The open default: every port is a full member of the default partition, which carries IPoIB.
impl Default for Policy {
    fn default() -> Self {
        let default = Partition {
            name: "Default".into(),
            pkey: PKey::DEFAULT,
            exclusive: false,
            index0: false,
            index0_exempt: Vec::new(),
            sl: 0,
            written: WrittenQos::default(),
            members: vec![(Member::All, Membership::Full)],
            groups: vec![Group::ipoib_broadcast(PKey::DEFAULT)],
        };
        let partitions = vec![default];
        Policy { partitions, enforcement: Enforcement::Both, allow_both: false, qos: false, is_provisional: false }
    }
}

impl Policy {
    /// Whether the names of nodes decide who is in a partition.
    pub(crate) fn depends_on_names(&self) -> bool {
        self.partitions.iter().flat_map(|partition| &partition.members).any(|(member, _)| match member {
            Member::SwitchPorts { switch, .. } => switch.parse::<Guid>().is_err(),
            Member::All | Member::Cas | Member::Switches | Member::Routers | Member::Manager | Member::Port(_) => false,
        })
    }
}

/// The directions in which a switch port that faces an end node checks P_Keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Enforcement {
    Off,
    Inbound,
    Outbound,
    Both,
}

/// One P_Key and its members, merged from all the rules of a file that have that key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    pub name: String,
    /// Without the full-member bit.
    pub pkey: PKey,
    /// Whether its members can be in no other exclusive partition.
    pub exclusive: bool,
    /// Whether members hold this key at index 0.
    pub index0: bool,
    /// Positions in `members`, rising, of the entries whose rule lacks `indx0` while another rule has it. A port that
    /// such an entry decides does not claim index 0.
    pub index0_exempt: Vec<usize>,
    pub sl: u8,
    pub written: WrittenQos,
    /// Where several entries match a port, the last one decides. The default partition's entries cover every port:
    /// those that OpenSM implies come first.
    pub members: Vec<(Member, Membership)>,
    /// The multicast groups that exist before anyone joins.
    pub groups: Vec<Group>,
}

/// What a partition's rules ask for, whether or not it has any effect: the MTU and the rate need a multicast group, and
/// the SL needs QoS. Whoever has set these expects to read them back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WrittenQos {
    pub mtu: Mtu,
    pub rate: Rate,
    pub sl: u8,
}

impl Default for WrittenQos {
    fn default() -> Self {
        let Group { mtu, rate, sl, .. } = Group::ipoib_broadcast(PKey::DEFAULT);
        WrittenQos { mtu, rate, sl }
    }
}

impl Partition {
    pub fn has_ipoib(&self) -> bool {
        self.groups.iter().any(|group| group.mgid == Group::ipoib_broadcast(self.pkey).mgid)
    }

    /// Whether it has a keyword or a switch's ports among its members, which only an administrator writes.
    pub fn has_broad_members(&self) -> bool {
        self.members.iter().any(|(member, _)| !matches!(member, Member::Port(_)))
    }
}

/// The ports that one entry of a partition stands for. All but the last two are *keywords*, such as `ALL_CAS`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Member {
    All,
    Cas,
    Switches,
    Routers,
    /// The manager's own port.
    Manager,
    Port(Guid),
    /// The end ports cabled to these ports of the switch with this name or GUID.
    SwitchPorts {
        switch: String,
        ports: RangeInclusive<u8>,
    },
}

/// As a file would spell it.
impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Member::All => f.write_str("ALL"),
            Member::Cas => f.write_str("ALL_CAS"),
            Member::Switches => f.write_str("ALL_SWITCHES"),
            Member::Routers => f.write_str("ALL_ROUTERS"),
            Member::Manager => f.write_str("SELF"),
            Member::Port(guid) => write!(f, "{guid}"),
            Member::SwitchPorts { switch, ports } if ports.len() == 1 => write!(f, "{switch}/{}", ports.start()),
            Member::SwitchPorts { switch, ports } => write!(f, "{switch}/{}-{}", ports.start(), ports.end()),
        }
    }
}

/// A full member may talk to any member, and a limited one only to full members.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Membership {
    Limited,
    Full,
    Both,
}

/// A multicast group that the policy creates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Group {
    /// With its scope and, for an IP group, the partition's full P_Key filled in.
    pub mgid: Gid,
    pub qkey: u32,
    pub mtu: Mtu,
    pub rate: Rate,
    pub sl: u8,
    pub traffic_class: u8,
    pub flow_label: u32,
}

impl Group {
    /// The link-local group that IPoIB joins first, with OpenSM's defaults.
    pub fn ipoib_broadcast(pkey: PKey) -> Group {
        Group {
            mgid: Gid(0xff12_401b << 96 | u128::from(pkey.full().0) << 80 | 0xffff_ffff),
            qkey: 0x0b1b,
            mtu: Mtu::B2048,
            rate: Rate::GBPS_10,
            sl: 0,
            traffic_class: 0,
            flow_label: 0,
        }
    }
}
