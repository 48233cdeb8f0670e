//! Reading and writing a block of a table that is only as long as what has been written.

/// Reads `N` entries from `start`; those that were never written are `blank`.
pub(crate) fn read_block<T: Copy, const N: usize>(table: &[T], start: usize, blank: T) -> [T; N] {
    std::array::from_fn(|i| table.get(start + i).copied().unwrap_or(blank))
}

pub(crate) fn write_block<T: Copy>(table: &mut Vec<T>, start: usize, block: &[T], blank: T) {
    let end = start + block.len();
    if table.len() < end {
        table.resize(end, blank);
    }
    table[start..end].copy_from_slice(block);
}
