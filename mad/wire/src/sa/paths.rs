//! How to reach a port or a multicast group.

use super::{Components, record};
use crate::{Field, Gid, Layout, Lid, Mad, Method, Mtu, PKey, Rate, attribute, codes};

codes! {
    /// How a request's MTU, rate or lifetime is meant. A response says `Exactly`.
    pub enum Selector {
        GreaterThan = 0,
        LessThan = 1,
        Exactly = 2,
        Best = 3,
    }
}

impl Selector {
    pub fn admits<T: Ord>(self, value: T, asked: T) -> bool {
        match self {
            Selector::GreaterThan => value > asked,
            Selector::LessThan => value < asked,
            Selector::Exactly => value == asked,
            Selector::Best | Selector::Unknown(_) => true,
        }
    }
}

attribute! {
    pub struct PathRecord = 0x0035 {
          0 +  64 => service_id: u64,
         64 + 128 => dgid: Gid,
        192 + 128 => sgid: Gid,
        320 +  16 => dlid: Lid,
        336 +  16 => slid: Lid,
        352 +   1 => raw_traffic: bool,
        356 +  20 => flow_label: u32,
        376 +   8 => hop_limit: u8,
        384 +   8 => traffic_class: u8,
        392 +   1 => reversible: bool,
        /// In a request: the most paths for each pair of ports.
        393 +   7 => numb_path: u8,
        400 +  16 => pkey: PKey,
        416 +  12 => qos_class: u16,
        428 +   4 => sl: u8,
        432 +   2 => mtu_selector: Selector,
        434 +   6 => mtu: Mtu,
        440 +   2 => rate_selector: Selector,
        442 +   6 => rate: Rate,
        448 +   2 => life_selector: Selector,
        450 +   6 => life: u8,
        456 +   8 => preference: u8,
    }
}

record! {
    PathRecord [32, 32, 128, 128, 16, 16, 1, 3, 20, 8, 8, 1, 7, 16, 12, 4, 2, 6, 2, 6, 2, 6, 8],
    SERVICE_ID_HIGH = 0, SERVICE_ID_LOW = 1, DGID = 2, SGID = 3, DLID = 4, SLID = 5, RAW_TRAFFIC = 6, FLOW_LABEL = 8,
    HOP_LIMIT = 9, TRAFFIC_CLASS = 10, REVERSIBLE = 11, NUMB_PATH = 12, PKEY = 13, QOS_CLASS = 14, SL = 15,
    MTU_SELECTOR = 16, MTU = 17, RATE_SELECTOR = 18, RATE = 19, LIFE_SELECTOR = 20, LIFE = 21,
}

attribute! {
    /// A request for paths between several ports. Their GIDs follow, sources first. The response has PathRecords.
    pub struct MultiPathRecord = 0x003a {
        /// A PathRecord's fields from `raw_traffic` to `life`.
          0 + 104 => path: [u8; 13],
        104 +   8 => service_id_high: u8,
        120 +   8 => sources: u8,
        128 +   8 => targets: u8,
        136 +  56 => service_id_low: u64,
    }
}

impl MultiPathRecord {
    /// The components of `sources` and `targets`.
    pub const COUNTS: Components = Components(0b11 << 19);

    /// The GetTable for PathRecords that has the same constraints as `request`, and names no source or destination.
    pub fn as_path_request(request: &Mad) -> Mad {
        let asked = request.attribute::<Self>();
        let mask = request.components().0;
        // The same components have other bits in a PathRecord's mask.
        let path = (mask & 0xffff) << 6;
        let service_id_high = mask >> 16 & 1;
        let service_id_low = (mask >> 21 & 1) << 1;
        let components = Components(path | service_id_high | service_id_low);
        let service_id = u64::from(asked.service_id_high) << 56 | asked.service_id_low;
        let mut mad = Mad::sa_request(Method::GetTable, components, &PathRecord { service_id, ..Default::default() });
        asked.path.put(mad.data_mut(), 352, 104);
        mad
    }

    pub fn gids(request: &Mad) -> impl Iterator<Item = Gid> {
        request.data().get(Self::SIZE..).unwrap_or_default().chunks_exact(16).map(|bytes| Gid::get(bytes, 0, 128))
    }
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct JoinState: u8 {
        const FULL = 1;
        const NON_MEMBER = 2;
        const SEND_ONLY = 4;
        const SEND_ONLY_FULL = 8;
    }
}

impl JoinState {
    pub fn receives(self) -> bool {
        self.intersects(Self::FULL | Self::NON_MEMBER)
    }

    /// Whether such a member creates a group, and keeps it alive.
    pub fn sustains(self) -> bool {
        self.intersects(Self::FULL | Self::SEND_ONLY_FULL)
    }
}

impl Field for JoinState {
    fn get(bytes: &[u8], offset: usize, width: usize) -> Self {
        Self::from_bits_retain(Field::get(bytes, offset, width))
    }

    fn put(&self, bytes: &mut [u8], offset: usize, width: usize) {
        self.bits().put(bytes, offset, width);
    }
}

attribute! {
    pub struct McMemberRecord = 0x0038 {
          0 + 128 => mgid: Gid,
        128 + 128 => port_gid: Gid,
        256 +  32 => qkey: u32,
        288 +  16 => mlid: Lid,
        304 +   2 => mtu_selector: Selector,
        306 +   6 => mtu: Mtu,
        312 +   8 => traffic_class: u8,
        320 +  16 => pkey: PKey,
        336 +   2 => rate_selector: Selector,
        338 +   6 => rate: Rate,
        344 +   2 => life_selector: Selector,
        346 +   6 => life: u8,
        352 +   4 => sl: u8,
        356 +  20 => flow_label: u32,
        376 +   8 => hop_limit: u8,
        384 +   4 => scope: u8,
        388 +   4 => join_state: JoinState,
        392 +   1 => proxy_join: bool,
    }
}

record! {
    McMemberRecord [128, 128, 32, 16, 2, 6, 8, 16, 2, 6, 2, 6, 4, 20, 8, 4, 4, 1],
    MGID = 0, PORT_GID = 1, QKEY = 2, MLID = 3, MTU_SELECTOR = 4, MTU = 5, TRAFFIC_CLASS = 6, PKEY = 7,
    RATE_SELECTOR = 8, RATE = 9, LIFE_SELECTOR = 10, LIFE = 11, SL = 12, FLOW_LABEL = 13, HOP_LIMIT = 14, SCOPE = 15,
    JOIN_STATE = 16, PROXY_JOIN = 17,
}
