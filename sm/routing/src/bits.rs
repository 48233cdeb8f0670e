//! Sets of small numbers, stored as the bits of 64-bit words.

/// The positions of the ones in a word.
pub(crate) fn ones(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        if bits == 0 {
            return None;
        }
        let position = bits.trailing_zeros() as usize;
        bits &= bits - 1;
        Some(position)
    })
}

/// The positions of the ones in a row of words, rising.
pub(crate) fn all_ones(words: &[u64]) -> impl Iterator<Item = usize> {
    // A `for` loop over a `flat_map` does not compile to two plain loops, and verification runs this for every route.
    let mut word = 0;
    let mut bits = words.first().copied().unwrap_or(0);
    std::iter::from_fn(move || {
        while bits == 0 {
            word += 1;
            bits = *words.get(word)?;
        }
        let position = word * 64 + bits.trailing_zeros() as usize;
        bits &= bits - 1;
        Some(position)
    })
}

/// The word with a one at each position that `holds`.
pub(crate) fn mask(holds: impl Fn(usize) -> bool) -> u64 {
    (0..64).fold(0, |mask, position| mask | u64::from(holds(position)) << position)
}

/// Transposes a 64 by 64 matrix of bits. It swaps the upper right and lower left quarters of ever smaller squares.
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
