//! Directed routes.

use std::fmt::{self, Display};

use crate::PortNum;
use crate::ids::debug_as_display;

/// The port by which an SMP leaves each node on its way, the sender first. It needs no LIDs and no tables.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DirectedPath {
    len: u8,
    ports: [u8; Self::MAX_HOPS],
}

impl DirectedPath {
    pub const MAX_HOPS: usize = 63;
    /// The sender's own port.
    pub const LOCAL: DirectedPath = DirectedPath { len: 0, ports: [0; Self::MAX_HOPS] };

    /// `None` past [`Self::MAX_HOPS`].
    pub fn new(ports: &[u8]) -> Option<DirectedPath> {
        let mut path = DirectedPath { len: ports.len() as u8, ..Self::LOCAL };
        path.ports.get_mut(..ports.len())?.copy_from_slice(ports);
        Some(path)
    }

    /// One hop further, or `None` past [`Self::MAX_HOPS`].
    pub fn then(mut self, port: PortNum) -> Option<DirectedPath> {
        *self.ports.get_mut(usize::from(self.len))? = port.0;
        self.len += 1;
        Some(self)
    }

    pub fn ports(&self) -> &[u8] {
        &self.ports[..usize::from(self.len)]
    }

    pub fn hops(&self) -> usize {
        usize::from(self.len)
    }
}

/// As `smpquery -D` takes it: `0,1,3`.
impl Display for DirectedPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("0")?;
        for port in self.ports() {
            write!(f, ",{port}")?;
        }
        Ok(())
    }
}

debug_as_display!(DirectedPath);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_ends_at_63_hops() {
        let longest = DirectedPath::new(&[1; 63]).unwrap();
        assert_eq!((longest.then(PortNum(1)), DirectedPath::new(&[1; 64])), (None, None));
        assert_eq!(DirectedPath::LOCAL.then(PortNum(1)).unwrap().then(PortNum(3)).unwrap().to_string(), "0,1,3");
    }
}
