//! Laying P_Keys out in a table. Queue pairs refer to a key by its index, so a key in use never moves.

use std::borrow::Cow;

use mad_wire::PKey;
use mad_wire::smp::PKeyBlock;
use sm_config::{Enforcement, Policy};

use super::{Keys, Members};
use crate::fabric::{Fabric, Located};

/// The P_Key table that a port should hold, without its empty tail, or `None` if it has none to manage.
///
/// Keys that do not fit are left out. A switch port that faces an end node gets that node's keys, to enforce. One whose
/// far end does not say who it is gets those that any node would have.
pub fn pkey_table<'a>(
    fabric: &Fabric,
    members: &Members,
    policy: &Policy,
    (id, node, port): Located<'a>,
) -> Option<Cow<'a, [PKey]>> {
    let capacity = Some(node.pkey_capacity(id.port)).filter(|&capacity| capacity > 0)?;
    let held = port.pkeys.as_deref().unwrap_or_default();
    if node.has_planes() {
        return None;
    }
    let is_on_host_link = !node.is_switch() || port.peer.is_some_and(|peer| fabric.switch(peer.node).is_none());
    if policy.is_provisional && is_on_host_link && port.is_active() && port.pkeys.is_some() {
        let host = if node.is_switch() { port.peer? } else { id };
        let is_managed = !node.is_switch() || policy.enforcement != Enforcement::Off;
        if !is_managed {
            return None;
        }
        return Some(provisional_table(held, members.of(host)?, host == fabric.local));
    }
    if node.is_end_port(id.port) {
        let Keys { keys, index0 } = members.of(id)?;
        // IPoIB and many applications use index 0, so it is never left empty or given to whichever key comes next.
        let stays = held.first().is_some_and(|first| keys.iter().any(|key| key.base() == first.base()));
        let index0 = if stays { *index0 } else { index0.or(keys.first().copied()) };
        return Some(lay_out(keys, index0, held, capacity));
    }
    let Keys { keys, index0 } = match port.peer {
        _ if policy.enforcement == Enforcement::Off => return None,
        Some(peer) => members.of(peer)?,
        None if fabric.may_face_unidentified_host(id) => &members.of_unidentified_node,
        None => return None,
    };
    if held == &keys[..] && keys.len() == 1 {
        return Some(held.into());
    }
    // What the end node really holds comes first, in case the switch has less room than the policy has keys.
    let theirs = port.peer.and_then(|peer| fabric.port(peer)?.pkeys.as_deref()).unwrap_or_default();
    let mut wanted: Vec<PKey> =
        keys.iter().copied().filter(|key| key.is_full() || !keys.contains(&key.full())).collect();
    // With room for all, the order must not depend on which end of the cable is written first.
    let is_short_of_room = wanted.len() > capacity;
    wanted.sort_by_key(|key| (Some(*key) != *index0, is_short_of_room && !theirs.contains(key)));
    Some(lay_out(&wanted, None, held, capacity))
}

/// What a port in use holds under a provisional policy. Only its membership of the default partition may change, since
/// `SELF` follows the master, and only the manager's own port gains by that.
fn provisional_table<'a>(held: &'a [PKey], given: &Keys, is_manager: bool) -> Cow<'a, [PKey]> {
    let full = PKey::DEFAULT.full();
    let (from, to) = match (given.keys.contains(&full), is_manager) {
        (true, true) if !held.contains(&full) => (PKey::DEFAULT, full),
        (false, _) if held.contains(&full) => (full, PKey::DEFAULT),
        _ => return held.into(),
    };
    held.iter().map(|&key| if key == from { to } else { key }).collect()
}

/// Stands in a port's known table for an entry that was emptied a moment ago, and is not to be used again yet.
const JUST_FREED: PKey = PKey(0x8000);

/// What a port that goes from `held` to `wanted` has to hold first, if that takes several Sets and they could leave it
/// in an old and a new partition at once. It is `held` without the partitions that go.
pub(crate) fn pkeys_on_the_way(wanted: &[PKey], held: &[PKey]) -> Option<Vec<PKey>> {
    let is_in = |table: &[PKey], key: PKey| !key.is_valid() || table.iter().any(|other| other.base() == key.base());
    let is_exchange = held.iter().any(|&key| !is_in(wanted, key)) && wanted.iter().any(|&key| !is_in(held, key));
    if !is_exchange || pkey_blocks(wanted, Some(held), 0).len() < 2 {
        return None;
    }
    Some(held.iter().map(|&key| if is_in(wanted, key) { key } else { JUST_FREED }).collect())
}

/// Puts the `wanted` keys in a table of at most `capacity` entries, and leaves each that is `held` at its index.
fn lay_out<'a>(wanted: &[PKey], index0: Option<PKey>, held: &'a [PKey], capacity: usize) -> Cow<'a, [PKey]> {
    if held == wanted && index0.is_none_or(|key| held.first() == Some(&key)) {
        return held.into();
    }
    let mut table = vec![PKey::EMPTY; capacity.min(held.len() + wanted.len())];
    let mut rest: Vec<PKey> = wanted.iter().copied().filter(|&key| Some(key) != index0).collect();
    if let (Some(first), Some(key)) = (table.first_mut(), index0) {
        *first = key;
    }
    // Each rule says whether a key may take an entry, by what that entry held before.
    let rules: [fn(PKey, PKey) -> bool; 4] = [
        |key, old| key == old,
        |key, old| key.base() == old.base(),
        // An entry that was just given up comes last: a queue pair that still refers to it would join another
        // partition.
        |_, old| old == PKey::EMPTY,
        |_, _| true,
    ];
    for rule in rules {
        for (at, entry) in table.iter_mut().enumerate().filter(|(_, entry)| **entry == PKey::EMPTY) {
            let old = held.get(at).copied().unwrap_or_default();
            if let Some(found) = rest.iter().position(|&key| rule(key, old)) {
                *entry = rest.remove(found);
            }
        }
    }
    // Without the default partition a port cannot reach the manager, so the last key gives way to it.
    let is_default = |key: &PKey| key.base() == PKey::DEFAULT;
    if let Some(key) = rest.into_iter().find(is_default)
        && !table.iter().any(is_default)
        && let [_, .., last] = &mut table[..]
    {
        *last = key;
    }
    table.truncate(table.iter().rposition(|key| key.is_valid()).map_or(0, |last| last + 1));
    table.into()
}

/// The blocks that turn `held` into `wanted`. Where what is held is not known, that is all of them.
pub(crate) fn pkey_blocks(wanted: &[PKey], held: Option<&[PKey]>, capacity: usize) -> Vec<(u16, PKeyBlock)> {
    let block = |table: &[PKey], number: usize| PKeyBlock {
        keys: std::array::from_fn(|at| table.get(number * PKeyBlock::LEN + at).copied().unwrap_or_default()),
    };
    let len = held.map_or(capacity, |held| held.len().max(wanted.len()));
    let numbers =
        (0..len.div_ceil(PKeyBlock::LEN)).filter(|&n| held.is_none_or(|held| block(held, n) != block(wanted, n)));
    numbers.map(|number| (number as u16, block(wanted, number))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(wanted: &[u16], index0: Option<u16>, held: &[u16], capacity: usize) -> Vec<u16> {
        let keys = |list: &[u16]| list.iter().copied().map(PKey).collect::<Vec<_>>();
        lay_out(&keys(wanted), index0.map(PKey), &keys(held), capacity).iter().map(|key| key.0).collect()
    }

    #[test]
    fn a_key_keeps_its_index_when_others_leave_or_its_membership_changes() {
        assert_eq!(table(&[0x7fff, 0x8002, 3], None, &[0xffff, 3, 1, 2], 8), [0x7fff, 3, 0, 0x8002]);
    }

    #[test]
    fn a_new_key_takes_a_freed_index_only_if_it_has_to() {
        assert_eq!(table(&[0xffff, 2], None, &[0xffff, 1], 8), [0xffff, 0, 2]);
        assert_eq!(table(&[0xffff, 2], None, &[0xffff, 1], 2), [0xffff, 2]);
    }

    #[test]
    fn a_claim_on_index_0_moves_only_the_key_that_was_there() {
        assert_eq!(table(&[0xffff, 1, 0x8005], Some(0x8005), &[0xffff, 1], 8), [0x8005, 1, 0xffff]);
    }

    #[test]
    fn a_full_table_keeps_the_keys_in_use() {
        assert_eq!(table(&[0xffff, 1, 2], None, &[0xffff, 2], 2), [0xffff, 2]);
    }

    #[test]
    fn a_full_table_never_lacks_the_default_partition() {
        assert_eq!(table(&[0xffff, 1, 2, 5], Some(5), &[0xffff, 1, 2], 3), [5, 1, 0xffff]);
        assert_eq!(table(&[0x7fff, 1, 2], None, &[1, 2], 2), [1, 0x7fff]);
    }

    #[test]
    fn a_move_across_blocks_takes_the_old_key_away_first_and_does_not_reuse_its_index() {
        let held: Vec<PKey> = (1..=32).map(PKey).collect();
        let keys: Vec<PKey> = (1..=33).filter(|&key| key != 5).map(PKey).collect();
        let wanted = lay_out(&keys, None, &held, 128);
        let between = pkeys_on_the_way(&wanted, &held).unwrap();
        assert!(!between.contains(&PKey(5)) && !between.contains(&PKey(33)));
        assert_eq!(lay_out(&keys, None, &between, 128), wanted);
        assert_eq!(pkeys_on_the_way(&wanted, &between), None);
        assert_eq!(pkeys_on_the_way(&[PKey(1), PKey(0), PKey(3)], &[PKey(1), PKey(2)]), None, "one Set does both");
    }

    #[test]
    fn only_blocks_that_differ_are_written() {
        let held = vec![PKey(1); 40];
        let mut wanted = vec![PKey(1); 40];
        wanted[35] = PKey(2);
        let numbers = |held| pkey_blocks(&wanted, held, 128).iter().map(|block| block.0).collect::<Vec<_>>();
        assert_eq!((numbers(Some(&held)), numbers(None)), (vec![1], vec![0, 1, 2, 3]));
    }
}
