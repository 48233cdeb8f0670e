//! Partitions as an orchestrator sees them: by P_Key, and port by port.

use std::fmt::{self, Display};

use mad_wire::{Guid, Mtu, PKey, Rate};
use serde::{Deserialize, Serialize};

use crate::{Membership, Port};

/// What is `None` stays as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionSettings {
    pub ipoib: Option<bool>,
    /// For all of its members, or in a [`Provision`] for those that it names.
    pub index0: Option<bool>,
    pub mtu: Option<Mtu>,
    pub rate: Option<Rate>,
    pub sl: Option<u8>,
}

/// The options of `rsmctl partitions set`, each after a space.
impl Display for PartitionSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = |is_on| if is_on { "on" } else { "off" }.to_owned();
        let options = [
            ("ipoib", self.ipoib.map(state)),
            ("index0", self.index0.map(state)),
            ("mtu", self.mtu.map(|mtu| mtu.to_string())),
            ("rate", self.rate.and_then(Rate::mbps).map(|mbps| (f64::from(mbps) / 1000.0).to_string())),
            ("sl", self.sl.map(|sl| sl.to_string())),
        ];
        for (name, value) in options {
            if let Some(value) = value {
                write!(f, " --{name} {value}")?;
            }
        }
        Ok(())
    }
}

/// The rate that is exactly this many Gb/s, if one has a code.
pub fn rate_of_gbps(gbps: f64) -> Option<Rate> {
    Rate::all().find(|rate| rate.mbps().map(f64::from) == Some(gbps * 1000.0))
}

/// One edit of the partition with a P_Key, which is never the default one.
///
/// Its sender is a program, such as a cloud's orchestrator. So it is safe to repeat, and what is gone already is no
/// error. A claim on a port's index 0 takes that from the partition that had it. Only the master makes it, and the
/// reply waits only a few seconds for the ports.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provision {
    pub pkey: PKey,
    pub step: ProvisionStep,
    pub settings: PartitionSettings,
    /// The name and, where `settings` has none, the settings of the partition, if it has to be created.
    pub new_name: String,
    pub new_settings: PartitionSettings,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProvisionStep {
    /// Makes a partition without members, which stays until it is deleted.
    Create,
    /// If this creates the partition, that goes when [`ProvisionStep::Remove`] takes its last member.
    Add(ProvisionMembers),
    /// The same, and all other members leave.
    Replace(ProvisionMembers),
    /// Their memberships do not matter.
    Remove(ProvisionMembers),
    /// Changes only the settings, of a partition that exists.
    Configure,
    Delete,
}

/// The ports that a [`Provision`] is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProvisionMembers {
    /// Each GUID is stored as it is, whether or not a port has it.
    Ports(Vec<(Guid, Membership)>),
    /// A list such as `node[01-16]`.
    Servers { list: String, membership: Membership },
}

/// In the words of `rsmctl partitions`, as far as it has them.
impl Display for Provision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LISTED: usize = 16;
        let (verb, members) = match &self.step {
            ProvisionStep::Create => ("create", None),
            ProvisionStep::Add(members) => ("add", Some(members)),
            ProvisionStep::Replace(members) => ("replace", Some(members)),
            ProvisionStep::Remove(members) => ("remove", Some(members)),
            ProvisionStep::Configure => ("set", None),
            ProvisionStep::Delete => ("remove", None),
        };
        write!(f, "{verb} {}", self.pkey)?;
        match members {
            Some(ProvisionMembers::Ports(ports)) => {
                for (guid, _) in ports.iter().take(LISTED) {
                    write!(f, " {guid}")?;
                }
            }
            Some(ProvisionMembers::Servers { list, .. }) => write!(f, " {list}")?,
            None => {}
        }
        self.settings.fmt(f)
    }
}

/// What the policy gives, whether or not the ports hold it yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Memberships {
    pub partitions: Vec<PartitionMemberships>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PartitionMemberships {
    pub name: String,
    pub pkey: PKey,
    pub ipoib: bool,
    /// Whether any of its rules claims index 0.
    pub index0: bool,
    /// This and the next two are as the policy has them, even without a group or without QoS.
    pub mtu: u16,
    pub rate_gbps: f64,
    pub sl: u8,
    /// What `ALL` or `ALL_CAS` gives an adapter that nothing else names.
    pub of_any_adapter: Option<Membership>,
    /// Those that it names by GUID, on the fabric or not, and the hosts that it takes in otherwise. The default
    /// partition leaves out the hosts that have only what any adapter has, and the manager.
    pub ports: Vec<PortMembership>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PortMembership {
    pub port_guid: Guid,
    pub membership: Membership,
    pub index0: bool,
    /// `None` while it is not on the fabric.
    pub port: Option<Port>,
}
