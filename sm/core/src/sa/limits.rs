//! What one request or one port may cost. docs/sa.md states each of these.

use std::time::Duration;

pub const TABLE_BYTES: usize = 32 << 20;
/// The pairs of LIDs that one query may try.
pub const PATHS: usize = 1 << 18;
/// The SMPs that one query may cause.
pub const DEVICE_QUERY_SMPS: usize = 1 << 14;
/// An IPv6 host joins a group for each neighbour that it sends to.
pub const MEMBERSHIPS_PER_PORT: usize = 16_384;
pub const MEMBERSHIPS: usize = 1 << 20;
/// What a port may join however many memberships the others have: enough for a few IPoIB interfaces.
pub const RESERVED_MEMBERSHIPS: usize = 32;
/// Those that hosts without the SA key make for other ports. They take nothing from what a port may join itself.
pub const PROXY_MEMBERSHIPS_PER_PORT: usize = 256;
pub const PROXY_MEMBERSHIPS: usize = 65_536;
/// Alias GUIDs in use and reserved. A port has no more than its own table holds.
pub const ALIASES: usize = 1 << 18;
/// What a port may have however many the others have.
pub const RESERVED_ALIASES: usize = 8;
/// How long an alias that is no longer in use is kept for its tenant.
pub const ALIAS_RESERVATION: Duration = Duration::from_secs(7 * 86_400);
pub const SERVICES_PER_PORT: usize = 256;
pub const SERVICES: usize = 65_536;
pub const SUBSCRIPTIONS_PER_PORT: usize = 64;
/// A port whose groups take this many MLIDs gets none of the reserved ones. Its groups have no other limit.
pub const RESERVED_MLIDS_PER_PORT: usize = 16;

/// The last free MLIDs, where the switches hold `capacity`. They keep one port from leaving the others none.
pub fn reserved_mlids(capacity: u16) -> usize {
    usize::from(capacity / 16)
}
