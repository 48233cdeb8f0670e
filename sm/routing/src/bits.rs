//! Sets as the bits of words.

/// The positions of the ones in a word.
pub(crate) fn ones(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (bits != 0).then_some(bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        position
    })
}

/// The same for a row of words.
pub(crate) fn all_ones(words: &[u64]) -> impl Iterator<Item = usize> {
    words.iter().enumerate().flat_map(|(word, &bits)| ones(bits).map(move |bit| word * 64 + bit))
}

/// The word with a one at each position that `holds`.
pub(crate) fn mask(holds: impl Fn(usize) -> bool) -> u64 {
    (0..64).fold(0, |mask, position| mask | u64::from(holds(position)) << position)
}

/// Mirrors a square of bits in its diagonal, by swapping ever smaller corners.
pub(crate) fn transpose(rows: &mut [u64; 64]) {
    let mut low_halves = u64::from(u32::MAX);
    for size in [32, 16, 8, 4, 2, 1] {
        for square in rows.chunks_exact_mut(2 * size) {
            let (upper, lower) = square.split_at_mut(size);
            for (upper, lower) in upper.iter_mut().zip(lower) {
                let differing = (*upper >> size ^ *lower) & low_halves;
                *upper ^= differing << size;
                *lower ^= differing;
            }
        }
        low_halves ^= low_halves << (size / 2);
    }
}
