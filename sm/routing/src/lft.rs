//! Forwarding tables, and their blocks.

use std::sync::Arc;

use mad_wire::PortNum;

/// A switch's linear forwarding table: the output port for each LID, or [`PortNum::NONE`]. Its length is a whole
/// number of 64-entry blocks. Tables that did not change share their memory.
pub type Lft = Arc<[u8]>;
/// Another name for [`Lft`].
pub type Table = Lft;

pub(crate) const NO_ROUTE: u8 = PortNum::NONE.0;
/// The entries in a block.
pub(crate) const BLOCK: usize = 64;

/// `N` entries of a table of any length.
pub(crate) fn entries_from<const N: usize>(table: &[u8], first: usize) -> [u8; N] {
    let held = table.get(first..).unwrap_or_default();
    held.first_chunk().copied().unwrap_or_else(|| std::array::from_fn(|i| held.get(i).copied().unwrap_or(NO_ROUTE)))
}

pub(crate) fn block_of(table: &[u8], block: usize) -> [u8; BLOCK] {
    entries_from(table, block * BLOCK)
}

/// The numbers of the blocks of `new` that `old` does not hold.
pub(crate) fn changed_blocks(old: &Lft, new: &Lft) -> Vec<usize> {
    /// Most of a changed table is as it was, and long stretches are the quickest to compare.
    const STRETCH: usize = 16 * BLOCK;
    let mut changed = Vec::new();
    if !Lft::ptr_eq(old, new) {
        for first in (0..new.len()).step_by(STRETCH) {
            let end = new.len().min(first + STRETCH);
            if old.get(first..end) != Some(&new[first..end]) {
                changed.extend((first / BLOCK..end / BLOCK).filter(|&b| block_of(old, b) != block_of(new, b)));
            }
        }
    }
    changed
}

/// The LIDs whose entries in `new` are not those in `old`.
pub(crate) fn changed_lids<'a>(old: &'a Lft, new: &'a Lft) -> impl Iterator<Item = usize> + 'a {
    changed_blocks(old, new).into_iter().flat_map(|block| {
        let (old, new) = (block_of(old, block), block_of(new, block));
        (0..BLOCK).filter(move |&entry| old[entry] != new[entry]).map(move |entry| block * BLOCK + entry)
    })
}

/// The table cut or padded to `length`.
pub(crate) fn resized(table: &Lft, length: usize) -> Lft {
    if table.len() == length {
        return table.clone();
    }
    let mut entries = table.to_vec();
    entries.resize(length, NO_ROUTE);
    entries.into()
}

/// A table that does not change stays shared.
pub(crate) fn set_entry(table: &mut Lft, lid: usize, port: u8) {
    if table[lid] != port {
        Lft::make_mut(table)[lid] = port;
    }
}
