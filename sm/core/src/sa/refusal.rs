//! Why a join was refused, for the administrator: the host learns only a status.

use mad_wire::{Gid, Guid, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The port's link cannot carry the group's MTU.
    Mtu,
    Rate,
    Partition,
    NoGroup,
    /// The request contradicts the group.
    Parameters,
    Limit,
    NoMlid,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Cause::Mtu => "mtu",
            Cause::Rate => "rate",
            Cause::Partition => "partition",
            Cause::NoGroup => "no_group",
            Cause::Parameters => "parameters",
            Cause::Limit => "limit",
            Cause::NoMlid => "no_mlid",
        }
    }

    pub fn action(self) -> &'static str {
        match self {
            Cause::Mtu => "Lower the partition's MTU and reload, or raise the MTU that this link allows",
            Cause::Rate => "Check the cable if the link trained slow, or lower the partition's rate and reload",
            Cause::Partition => "Add the port to the partition, or remove that interface from the host",
            Cause::NoGroup => "Turn IPoIB on for the partition and reload, or remove that interface from the host",
            Cause::Parameters => "Restart the interface or program on the host, with the group's parameters",
            Cause::Limit => "Find the program on the host that joins so many groups",
            Cause::NoMlid => "Have solicited-node groups share an MLID, or remove groups that are not needed",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Objection {
    pub cause: Cause,
    /// What the join needs, such as `MTU 4096`.
    pub asked: String,
    /// What there is.
    pub allowed: String,
}

impl Objection {
    pub fn explanation(&self) -> String {
        let Objection { cause, asked, allowed } = self;
        match cause {
            Cause::Mtu | Cause::Rate => format!("the group needs {asked}, and the port's link allows {allowed}"),
            Cause::Partition => format!("the group is in {asked}, and the port has {allowed}"),
            Cause::Parameters => format!("it asked for {asked}, and the group has {allowed}"),
            Cause::NoGroup | Cause::Limit | Cause::NoMlid => format!("it needs {asked}, and there is {allowed}"),
        }
    }
}

/// How a port's join of a group ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JoinOutcome {
    pub port: Guid,
    pub mgid: Gid,
    /// `None` if it succeeded.
    pub objection: Option<Objection>,
}

pub(super) struct Refusal {
    pub status: Status,
    /// `None` for a request that is malformed, or that fails as a matter of course.
    pub objection: Option<Objection>,
}

impl Refusal {
    pub fn because(cause: Cause, asked: String, allowed: String) -> Refusal {
        let is_shortage = matches!(cause, Cause::Limit | Cause::NoMlid);
        let status = if is_shortage { Status::NO_RESOURCES } else { Status::REQUEST_INVALID };
        Refusal { status, objection: Some(Objection { cause, asked, allowed }) }
    }
}

impl From<Status> for Refusal {
    fn from(status: Status) -> Refusal {
        Refusal { status, objection: None }
    }
}
