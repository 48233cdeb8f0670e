//! What the bits of an MGID mean.

use mad_wire::{Gid, PKey};

pub(super) const LINK_LOCAL: u8 = 2;
const IPV4: u16 = 0x401b;
const IPV6: u16 = 0x601b;
/// rdma_cm's datagram groups, and ibacm's. As in IPoIB's, the P_Key follows the signature.
const RDMA_CM: [u16; 2] = [0x4001, 0x6001];
/// Marks the link-local MGIDs that only the SA gives out.
const ASSIGNED: u16 = 0xa01b;
/// The bits in which the solicited-node groups of one partition differ.
const SOLICITED_BITS: u128 = 0xff_ffff;

pub(super) fn scope(mgid: Gid) -> u8 {
    (mgid.0 >> 112) as u8 & 0xf
}

fn signature(mgid: Gid) -> u16 {
    (mgid.0 >> 96) as u16
}

/// Whether a host may create a group with this MGID.
pub(super) fn may_be_chosen(mgid: Gid) -> bool {
    let has_reserved_flags = (mgid.0 >> 112) & 0xe0 != 0;
    let is_assigned = signature(mgid) == ASSIGNED && scope(mgid) == LINK_LOCAL;
    mgid.is_multicast() && (broadcast_of(mgid).is_some() || !has_reserved_flags && !is_assigned)
}

/// The MGID with this serial number among those that the SA gives out.
pub(super) fn assigned(scope: u8, prefix: u64, serial: u32) -> Gid {
    let head = 0xff10_0000 | u32::from(scope & 0xf) << 16 | u32::from(ASSIGNED);
    Gid(u128::from(head) << 96 | u128::from(prefix) << 32 | u128::from(serial))
}

/// The partition that an IPoIB group's MGID names.
pub(super) fn partition(mgid: Gid) -> PKey {
    PKey((mgid.0 >> 80) as u16)
}

/// Whether hosts make this MGID from the P_Key of another partition than `pkey`.
pub(super) fn is_foreign(mgid: Gid, pkey: PKey) -> bool {
    let names_one = broadcast_of(mgid).is_some() || RDMA_CM.contains(&signature(mgid));
    names_one && partition(mgid).base() != pkey.base()
}

/// For an IPoIB group, the broadcast group from which it takes its parameters.
pub(super) fn broadcast_of(mgid: Gid) -> Option<Gid> {
    let head = 0xff10_0000 | u32::from(scope(mgid)) << 16 | u32::from(IPV4);
    let broadcast = Gid(u128::from(head) << 96 | u128::from(partition(mgid).0) << 80 | 0xffff_ffff);
    (mgid.is_multicast() && [IPV4, IPV6].contains(&signature(mgid))).then_some(broadcast)
}

pub fn is_broadcast(mgid: Gid) -> bool {
    broadcast_of(mgid) == Some(mgid)
}

/// For an IPv6 solicited-node group, the MGIDs of all such groups in its partition.
pub(super) fn solicited_node_range(mgid: Gid) -> Option<std::ops::RangeInclusive<Gid>> {
    let first = mgid.0 & !SOLICITED_BITS;
    let is_solicited = signature(mgid) == IPV6 && first & ((1 << 80) - 1) == 0x1_ff00_0000;
    is_solicited.then_some(Gid(first)..=Gid(first | SOLICITED_BITS))
}
