//! What one manager reads from another: its tokens, its HTTP endpoint, or changes to the policy.

use std::sync::Arc;

use serde::Serialize;
use sha2::{Digest, Sha256};

/// JSON that other managers read, named by its digest.
#[derive(Clone)]
pub(crate) struct Document {
    pub digest: u64,
    pub bytes: Arc<[u8]>,
}

impl Document {
    pub fn new(bytes: Vec<u8>) -> Document {
        let hash = Sha256::digest(&bytes);
        Document { digest: u64::from_be_bytes(std::array::from_fn(|at| hash[at])), bytes: bytes.into() }
    }

    pub fn of(value: &impl Serialize) -> Document {
        Document::new(serde_json::to_vec(value).unwrap_or_default())
    }
}
