//! Which M_Key to ask each port with. A port drops what has the wrong one, so each wrong guess costs a timeout.

use mad_wire::smp::{NodeInfo, NodeType, PortInfo};
use mad_wire::{Attribute, Key, Mad, Method, PortNum};
use rustc_hash::FxHashMap;
use sm_core::fabric::{Fabric, PortId};
use sm_core::smp::Target;

/// The M_Keys that ports may hold, and which of them each port is believed to have.
///
/// The sender asks [`Keyring::key`] before each SMP, and calls [`Keyring::learn`] after a reply or
/// [`Keyring::try_after`] after silence.
#[derive(Clone, Debug)]
pub(crate) struct Keyring {
    /// Those that ports may hold: the one that this manager gives out, then the others.
    pub keys: Vec<Key>,
    /// Empty while there has only ever been one key.
    known: FxHashMap<Target, Key>,
    /// The last that a port turned out to hold. Ports mostly hold the same.
    likely: Key,
}

impl Keyring {
    pub fn new(current: Key) -> Keyring {
        Keyring { keys: vec![current], known: FxHashMap::default(), likely: current }
    }

    /// Adds keys to try.
    pub fn remember(&mut self, keys: impl IntoIterator<Item = Key>) {
        for key in keys {
            if !self.keys.contains(&key) {
                self.keys.push(key);
            }
        }
    }

    /// Makes `key` the one that this manager gives out. Ports go on being asked with the key that they have.
    pub fn change_to(&mut self, key: Key, fabric: &Fabric) {
        if self.likely != key {
            for (id, ..) in fabric.end_ports() {
                self.known.entry(Target::Port(id)).or_insert(self.likely);
            }
        }
        self.keys.retain(|&other| other != key);
        self.keys.insert(0, key);
    }

    /// Another manager may have changed every port's key.
    pub fn forget_ports(&mut self) {
        self.known.clear();
    }

    pub fn key(&self, target: Target) -> Key {
        self.known.get(&target).copied().unwrap_or(self.likely)
    }

    /// Moves a port on to the next key, after an SMP with `failed` got no reply.
    pub fn try_after(&mut self, target: Target, failed: Key) {
        if failed == self.key(target) && self.keys != [failed] {
            let next = self.keys.iter().skip_while(|&&key| key != failed).nth(1).or(self.keys.first());
            if let Some(&next) = next {
                self.known.insert(target, next);
            }
        }
    }

    /// A port shows its M_Key to whoever may see it, and takes a new one from a Set. Failing that, a key that got an
    /// answer is the one to go on with. True if the port is to be asked with another key from now on.
    pub fn learn(&mut self, mut target: Target, request: &Mad, reply: &Mad) -> bool {
        let is_external =
            matches!(target, Target::Port(id) if id.port == PortNum::MANAGEMENT && request.modifier() as u8 != 0);
        let shown = match request.method() {
            _ if request.attribute_id() != PortInfo::ID || is_external => None,
            Method::Set => Some(request.attribute::<PortInfo>().m_key),
            // M_Key is the first field of PortInfo, which starts at byte 64 of the SMP.
            _ => Some(reply.field(64 * 8, 64)).filter(|&key| key != Key(0)),
        };
        let key = shown.unwrap_or(request.m_key());
        if self.keys == [key] && self.likely == key && self.known.is_empty() {
            return false;
        }
        if matches!(target, Target::Beyond(_)) && reply.attribute_id() == NodeInfo::ID {
            let info: NodeInfo = reply.attribute();
            let port = if info.node_type == NodeType::Switch { PortNum::MANAGEMENT } else { info.local_port };
            self.known.remove(&target);
            target = Target::Port(PortId::new(info.node_guid, port));
        }
        // A key that only a port vouches for is used on that port alone.
        if self.keys.contains(&key) && (shown.is_some() || self.known.get(&target).is_none_or(|&known| known == key)) {
            self.likely = key;
        }
        if shown.is_some() {
            self.known.insert(target, key);
        } else {
            self.known.entry(target).or_insert(key);
        }
        key != request.m_key()
    }
}
