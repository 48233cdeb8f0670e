//! The notices that subscribers are sent: a port or a group has come or gone, or a port's capabilities have changed.

use std::sync::Arc;

use mad_wire::sa::{McMemberRecord, Report};
use mad_wire::smp::{self, Capabilities, Capabilities2, NodeType, trap};
use mad_wire::{Field, Gid, Lid, PKey};

/// Types of notices.
const SUBNET_MANAGEMENT: u8 = 3;
const INFORMATIONAL: u8 = 4;
/// The producer of a notice that is no node's.
const CLASS_MANAGER: u32 = 4;

#[derive(Clone, Copy, Debug)]
pub(super) enum NoticeKind {
    /// One of traps 64 to 67, which the manager issues.
    Existence(u16),
    /// Trap 144, which a port issues. It is how srp_daemon hears of a target that starts on a link that is up already.
    Capabilities(NodeType, Capabilities, Capabilities2),
}

/// A change of a port or a group. Each subscriber that wants it is sent it in a Report.
#[derive(Clone, Debug)]
pub struct Notice {
    pub(super) kind: NoticeKind,
    pub(super) gid: Gid,
    pub(super) lid: Lid,
    /// Only a port that can talk to these keys may hear of it.
    pub(super) keys: Arc<[PKey]>,
}

impl Notice {
    pub(super) fn to_group(trap: u16, group: &McMemberRecord) -> Notice {
        Notice { kind: NoticeKind::Existence(trap), gid: group.mgid, lid: group.mlid, keys: [group.pkey.full()].into() }
    }

    /// `manager` is this manager's port.
    pub(super) fn report(&self, manager: (Gid, Lid)) -> Report {
        let generic = smp::Notice { is_generic: true, ..smp::Notice::default() };
        match self.kind {
            NoticeKind::Existence(trap_number) => {
                let severity = SUBNET_MANAGEMENT;
                let producer_type = CLASS_MANAGER;
                let issuer_lid = manager.1;
                let notice = smp::Notice { severity, producer_type, trap_number, issuer_lid, ..generic };
                Report { notice, subject: self.gid, issuer: manager.0 }
            }
            NoticeKind::Capabilities(node_type, mask, mask2) => {
                let severity = INFORMATIONAL;
                let producer_type = node_type.code().into();
                let trap_number = trap::LOCAL_CHANGE;
                let mut notice = smp::Notice { severity, producer_type, trap_number, issuer_lid: self.lid, ..generic };
                self.lid.put(&mut notice.details, 16, 16);
                mask.put(&mut notice.details, 48, 32);
                mask2.put(&mut notice.details, 96, 16);
                // The subject lies over the masks.
                Report { notice, subject: Gid::get(&notice.details, 48, 128), issuer: self.gid }
            }
        }
    }
}
