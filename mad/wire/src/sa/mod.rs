//! Subnet administration: its header, its statuses and its records.

mod paths;
mod records;
mod registrations;

use std::ops::BitOr;

pub use paths::{JoinState, McMemberRecord, MultiPathRecord, PathRecord, Selector};
pub use records::{
    GuidInfoRecord, LftRecord, LinkRecord, MftRecord, NodeRecord, PKeyTableRecord, PortInfoRecord, SlToVlRecord,
    SmInfoRecord, SwitchInfoRecord, VlArbRecord,
};
pub use registrations::{InformInfo, InformInfoRecord, Report, ServiceRecord};

use crate::{Attribute, Class, Key, Layout, Mad, Method, Status};

const RMPP_HEADER: usize = 24 * 8;
const SA_KEY: usize = 36 * 8;
const ATTRIBUTE_OFFSET: usize = 44 * 8;
const COMPONENT_MASK: usize = 48 * 8;
/// Version 1, a data segment, active. The kernel fills in the rest of the RMPP header.
const RMPP_ACTIVE: [u8; 3] = [1, 1, 1];

impl Status {
    pub const NO_RESOURCES: Status = Status(0x0100);
    pub const REQUEST_INVALID: Status = Status(0x0200);
    pub const NO_RECORDS: Status = Status(0x0300);
    pub const TOO_MANY_RECORDS: Status = Status(0x0400);
    pub const INVALID_GID: Status = Status(0x0500);
    pub const INSUFFICIENT_COMPONENTS: Status = Status(0x0600);
    pub const DENIED: Status = Status(0x0700);
}

/// A component mask: the parts of a request's record that count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Components(pub u64);

impl Components {
    pub const NONE: Components = Components(0);

    pub const fn bit(number: u8) -> Components {
        Components(1 << number)
    }

    pub fn has(self, all: Components) -> bool {
        self.0 & all.0 == all.0
    }

    pub fn has_any(self, some: Components) -> bool {
        self.0 & some.0 != 0
    }

    pub fn without(self, other: Components) -> Components {
        Components(self.0 & !other.0)
    }
}

impl BitOr for Components {
    type Output = Components;

    fn bitor(self, other: Components) -> Components {
        Components(self.0 | other.0)
    }
}

/// An attribute that the SA keeps tables of.
pub trait Record: Attribute {
    /// The width in bits of each component, reserved ones included, in the order of the component mask.
    const WIDTHS: &'static [u16];
    /// The bytes from one record of a table to the next.
    const STRIDE: usize = Self::SIZE.next_multiple_of(8);
}

/// Makes an attribute a [`Record`] from its components' widths, and names the components that need a name.
macro_rules! record {
    ($name:ident $widths:tt $(, $component:ident = $bit:literal)* $(,)?) => {
        impl $crate::sa::Record for $name {
            const WIDTHS: &'static [u16] = &$widths;
        }

        impl $name {
            $( pub const $component: $crate::sa::Components = $crate::sa::Components::bit($bit); )*
        }
    };
}
use record;

/// The headers that only the SA's MADs have.
impl Mad {
    pub fn sa_request<A: Attribute>(method: Method, components: Components, value: &A) -> Mad {
        let mut mad = Mad::new(Class::SubnAdm, method, A::ID, 0).with(value);
        mad.put(COMPONENT_MASK, 64, components.0);
        mad
    }

    pub fn components(&self) -> Components {
        Components(self.field(COMPONENT_MASK, 64))
    }

    pub fn sa_key(&self) -> Key {
        self.field(SA_KEY, 64)
    }

    pub fn with_sa_key(mut self, key: Key) -> Mad {
        self.put(SA_KEY, 64, key);
        self
    }

    /// A response of one MAD, which carries neither the request's key nor its record.
    pub fn sa_response(&self, status: Status) -> Mad {
        let mut mad = self.response(status).with_sa_key(Key(0));
        mad.put(RMPP_HEADER, 96, 0u128);
        mad.put(ATTRIBUTE_OFFSET, 32, 0u32);
        mad.data_mut().fill(0);
        if self.method() == Method::GetMulti && self.attribute_id() == MultiPathRecord::ID {
            mad.put(128, 16, PathRecord::ID);
        }
        mad
    }

    /// The response with one record.
    pub fn sa_record<A: Layout>(&self, value: &A) -> Mad {
        let mut mad = self.sa_response(Status::OK);
        mad.put(ATTRIBUTE_OFFSET, 16, A::SIZE.div_ceil(8) as u16);
        value.encode(mad.data_mut());
        mad
    }

    /// The response with these encoded records: a whole RMPP transfer for a GetTable or GetMulti, or else one MAD.
    pub fn sa_records(&self, records: &[u8], stride: usize) -> Mad {
        let mut mad = self.sa_response(Status::OK);
        if matches!(self.method(), Method::GetTable | Method::GetMulti) {
            mad.put(RMPP_HEADER, 24, RMPP_ACTIVE);
            mad.resize(Class::SubnAdm.data_offset() + records.len());
        }
        mad.put(ATTRIBUTE_OFFSET, 16, (stride.min(records.len()) / 8) as u16);
        let len = records.len().min(mad.data().len());
        mad.data_mut()[..len].copy_from_slice(&records[..len]);
        mad
    }

    /// The records of a table.
    pub fn records<R: Record>(&self) -> impl Iterator<Item = R> {
        let stride = usize::from(self.field::<u16>(ATTRIBUTE_OFFSET, 16)) * 8;
        // An empty table has a stride of 0, which `chunks_exact` does not take.
        let data = if stride == 0 { &[][..] } else { self.data() };
        data.chunks_exact(stride.max(1)).map(R::decode)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Lid;

    fn shape<R: Record>() -> (usize, usize) {
        let bits: usize = R::WIDTHS.iter().map(|&width| usize::from(width)).sum();
        assert!(bits <= R::STRIDE * 8, "{}", R::NAME);
        (R::STRIDE, R::WIDTHS.len())
    }

    #[test]
    fn records_have_the_sizes_and_components_of_the_specification() {
        assert_eq!([shape::<NodeRecord>(), shape::<PortInfoRecord>()], [(112, 15), (72, 58)]);
        assert_eq!([shape::<PathRecord>(), shape::<McMemberRecord>()], [(64, 23), (56, 18)]);
        assert_eq!([shape::<ServiceRecord>(), shape::<InformInfoRecord>()], [(176, 37), (64, 16)]);
        assert_eq!([shape::<LinkRecord>().0, shape::<SwitchInfoRecord>().0, shape::<SmInfoRecord>().0], [8, 24, 32]);
        let blocks = [shape::<LftRecord>(), shape::<MftRecord>(), shape::<PKeyTableRecord>(), shape::<VlArbRecord>()];
        assert_eq!(blocks.map(|shape| shape.0), [72; 4]);
        assert_eq!([shape::<GuidInfoRecord>(), shape::<SlToVlRecord>()], [(72, 12), (16, 5)]);
    }

    #[test]
    fn a_table_is_one_set_of_headers_and_its_records() {
        let request = Mad::sa_request(Method::GetTable, Components(9), &LinkRecord::default()).with_sa_key(Key(7));
        let table = request.sa_records(&[0, 1, 0, 0, 0, 2, 0, 0].repeat(40), 8);
        assert_eq!((table.bytes().len(), table.bytes()[26] & 1, table.sa_key()), (56 + 320, 1, Key(0)));
        assert_eq!(table.records::<LinkRecord>().map(|link| link.to_lid).collect::<Vec<_>>(), [Lid(2); 40]);
        let empty = request.sa_records(&[], 8);
        assert_eq!((empty.bytes().len(), empty.records::<LinkRecord>().count()), (56, 0));
    }
}
