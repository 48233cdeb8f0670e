//! The SM state machine. Nothing else changes a manager's state, or its right to send Sets.

use std::fmt;

use mad_wire::smp::{SmControl, SmState};

use super::Claim;

/// A manager's SM state, with what follows from it.
///
/// The daemon keeps one, and passes every [`RoleEvent`] through [`Role::after`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Role {
    pub state: SmState,
    /// Whether it holds the lease on Sets. Only a master does, and only while it is sure to be the only one.
    pub may_set: bool,
    /// It handed over when told to, and does not want to be handed back to.
    pub yielding: bool,
    /// It cannot get into the devices, so any manager that can should be master in its place.
    pub is_locked_out: bool,
}

/// Something that may change a manager's role. A `name` is that of the other manager's port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RoleEvent {
    /// The fabric has been read, and no other manager has a better claim to it.
    Elected {
        is_alone: bool,
    },
    /// The fabric has been read, and another manager is or should be the master.
    Outranked {
        name: String,
    },
    /// The master that this standby polls has stopped answering.
    MasterLost {
        name: String,
    },
    /// A Set of SMInfo has come. `is_trusted` says whether its sender has the SM_Key.
    Control {
        control: SmControl,
        sender: Claim,
        is_trusted: bool,
    },
    /// The manager's own link is down.
    LinkDown,
    /// The manager's own port, its switch or most other switches do not let it in.
    LockedOut,
    /// It has read the fabric, and nothing shows that it is locked out.
    AccessRegained,
    /// Another manager has written to the fabric.
    Overruled {
        name: String,
    },
    /// A second master has been found. One of the two hands over.
    RivalFound,
    /// The process did not run for longer than its lease, so a standby may have taken over.
    LeaseLapsed,
    /// After a lapse, nothing shows that anyone has.
    RoleConfirmed,
    /// After a lapse, something does.
    RoleInDoubt,
    HandingOver {
        name: String,
        yielding: bool,
    },
    HandoverRefused,
    HandoverUnanswered,
    /// The manager has been told to stop. `outcome` says what became of the subnet.
    Stopped {
        outcome: String,
    },
}

impl Role {
    pub fn new(state: SmState) -> Role {
        Role { state, may_set: false, yielding: false, is_locked_out: false }
    }

    /// The role that an event leads to, or `None` if it does not apply in this state. The transitions by a Set of
    /// SMInfo are those of the specification, as OpenSM has them (`osm_sm_state_mgr.c`).
    pub fn after(self, event: &RoleEvent) -> Option<Role> {
        use SmState::{Discovering, Master, NotActive, Standby};
        let master = Role { may_set: true, ..Role::new(Master) };
        let suspended = Role { may_set: false, ..self };
        let enter = |state| Role { state, ..suspended };
        Some(match (self.state, event) {
            (_, RoleEvent::Control { control, sender, is_trusted }) => {
                match (self.state, control, sender.info.state) {
                    // OpenSM leaves its key out when it hands over to one that is master already.
                    (Master, SmControl::Handover, Master) => self,
                    _ if !is_trusted => return None,
                    // It gets the lease when it has read the fabric.
                    (Standby, SmControl::Handover, Master) if !self.is_locked_out => Role::new(Master),
                    (Discovering, SmControl::Handover, Master) if !self.is_locked_out => self,
                    (_, SmControl::Acknowledge, _) => self,
                    (Standby, SmControl::Disable, Master) => enter(NotActive),
                    (Standby, SmControl::Discover, Master) => enter(Discovering),
                    (NotActive, SmControl::Standby, Master) => enter(Standby),
                    _ => return None,
                }
            }
            (_, RoleEvent::Stopped { .. }) => enter(NotActive),
            (_, RoleEvent::AccessRegained) => Role { is_locked_out: false, ..self },
            (NotActive, _) => return None,

            (Discovering | Standby | Master, RoleEvent::Elected { .. }) => master,
            (Discovering | Standby, RoleEvent::Outranked { .. }) => enter(Standby),
            (Standby, RoleEvent::MasterLost { .. }) => enter(Discovering),
            (Discovering | Standby | Master, RoleEvent::LinkDown) => enter(Discovering),
            (Discovering | Standby | Master, RoleEvent::LockedOut) => {
                Role { is_locked_out: true, ..enter(Discovering) }
            }

            (Master, RoleEvent::RivalFound | RoleEvent::LeaseLapsed) => suspended,
            (Master, RoleEvent::RoleConfirmed) => master,
            (Master, RoleEvent::RoleInDoubt | RoleEvent::Overruled { .. }) => enter(Discovering),
            (Master, RoleEvent::HandingOver { yielding, .. }) => Role { yielding: *yielding, ..enter(Standby) },
            (Standby, RoleEvent::HandoverRefused) => master,
            (Standby, RoleEvent::HandoverUnanswered) => enter(Discovering),
            _ => return None,
        })
    }
}

impl fmt::Display for RoleEvent {
    /// The reason for a change of state, as it follows "Entering STANDBY state: ".
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            RoleEvent::Elected { is_alone: true } => f.write_str("no other manager answers"),
            RoleEvent::Elected { is_alone: false } => f.write_str("elected"),
            RoleEvent::Outranked { name } => write!(f, "behind {name}"),
            RoleEvent::MasterLost { name } => write!(f, "{name} does not answer"),
            RoleEvent::Control { control, sender, .. } => write!(f, "{control} from {}", sender.info.guid),
            RoleEvent::LinkDown => f.write_str("its own link is down"),
            RoleEvent::LockedOut => f.write_str("the devices do not let it in, and may have an M_Key that it lacks"),
            RoleEvent::AccessRegained => f.write_str("the devices let it in again"),
            RoleEvent::Overruled { name } => write!(f, "another manager has programmed {name}"),
            RoleEvent::RivalFound => f.write_str("there is a second master"),
            RoleEvent::LeaseLapsed => f.write_str("it was stalled"),
            RoleEvent::RoleConfirmed => f.write_str("it is still master"),
            RoleEvent::RoleInDoubt => f.write_str("it was stalled, and another manager may have taken over"),
            RoleEvent::HandingOver { name, .. } => write!(f, "handing over to {name}"),
            RoleEvent::HandoverRefused => f.write_str("the handover was refused"),
            RoleEvent::HandoverUnanswered => f.write_str("the handover was not answered"),
            RoleEvent::Stopped { outcome } => f.write_str(outcome),
        }
    }
}

#[cfg(test)]
mod tests {
    use mad_wire::smp::SmInfo;
    use mad_wire::smp::SmState::{Discovering, Master, NotActive, Standby};

    use super::*;

    fn control(control: SmControl, is_trusted: bool) -> RoleEvent {
        let sender = Claim { info: SmInfo { state: Master, ..SmInfo::default() }, hello: None };
        RoleEvent::Control { control, sender, is_trusted }
    }

    fn every_event() -> Vec<RoleEvent> {
        let name = String::new;
        let mut events = vec![
            RoleEvent::Elected { is_alone: true },
            RoleEvent::Outranked { name: name() },
            RoleEvent::MasterLost { name: name() },
            RoleEvent::LinkDown,
            RoleEvent::LockedOut,
            RoleEvent::AccessRegained,
            RoleEvent::Overruled { name: name() },
            RoleEvent::RivalFound,
            RoleEvent::LeaseLapsed,
            RoleEvent::RoleConfirmed,
            RoleEvent::RoleInDoubt,
            RoleEvent::HandingOver { name: name(), yielding: true },
            RoleEvent::HandoverRefused,
            RoleEvent::HandoverUnanswered,
            RoleEvent::Stopped { outcome: name() },
        ];
        events
            .extend((0..7).flat_map(|code| [true, false].map(|trusted| control(SmControl::from_code(code), trusted))));
        events
    }

    #[test]
    fn in_every_role_that_can_be_reached_only_a_master_that_is_not_locked_out_may_set() {
        let mut reached = vec![Role::new(Discovering), Role::new(NotActive)];
        let mut next = 0;
        while let Some(&role) = reached.get(next) {
            next += 1;
            assert!(!role.may_set || role.state == Master, "{role:?}");
            assert!(role.state != Master || !role.is_locked_out && !role.yielding, "{role:?}");
            for after in every_event().iter().filter_map(|event| role.after(event)) {
                if !reached.contains(&after) {
                    reached.push(after);
                }
            }
        }
        assert!(reached.iter().any(|role| role.may_set));
    }

    #[test]
    fn no_packet_gives_the_lease() {
        for state in [Discovering, Standby, Master, NotActive] {
            for event in every_event().iter().filter(|event| matches!(event, RoleEvent::Control { .. })) {
                assert!(Role::new(state).after(event).is_none_or(|role| !role.may_set));
            }
        }
    }

    #[test]
    fn a_handover_is_taken_only_from_a_trusted_master_and_not_while_locked_out() {
        let standby = Role::new(Standby);
        assert_eq!(standby.after(&control(SmControl::Handover, true)), Some(Role::new(Master)));
        assert_eq!(standby.after(&control(SmControl::Handover, false)), None);
        assert_eq!(Role { is_locked_out: true, ..standby }.after(&control(SmControl::Handover, true)), None);
    }
}
