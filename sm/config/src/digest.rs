//! The hash by which managers compare their policies.

/// FNV-1a, which is the same in every release and on every machine.
pub(crate) struct Digest(pub u64);

impl Default for Digest {
    fn default() -> Digest {
        Digest(0xcbf2_9ce4_8422_2325)
    }
}

impl Digest {
    pub fn bytes(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    }

    pub fn number(&mut self, number: u64) {
        self.bytes(&number.to_be_bytes());
    }
}
