//! What one request or one port may cost. docs/sa.md states each of these.

pub const TABLE_BYTES: usize = 32 << 20;
/// The pairs of LIDs that one query may try.
pub const PATHS: usize = 1 << 18;
/// The SMPs that one query may cause.
pub const SURVEY_SMPS: usize = 1 << 14;
/// An IPv6 host joins a group for each neighbour that it sends to.
pub const MEMBERSHIPS_PER_PORT: usize = 16_384;
pub const MEMBERSHIPS: usize = 1 << 20;
/// The groups with an MLID of their own that one port may have created, so that it cannot use up all MLIDs.
pub const MLIDS_PER_PORT: usize = 512;
pub const SERVICES_PER_PORT: usize = 256;
pub const SERVICES: usize = 65_536;
pub const SUBSCRIPTIONS_PER_PORT: usize = 64;
