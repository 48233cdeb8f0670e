//! The records that describe the fabric. Each starts with the LID of the port that it is about.

use super::record;
use crate::smp::{
    GuidInfo, LftBlock, MftBlock, NodeDescription, NodeInfo, PKeyBlock, PortInfo, SlToVl, SmInfo, SwitchInfo,
    VlArbBlock,
};
use crate::{Lid, PortNum, attribute};

attribute! {
    pub struct NodeRecord = 0x0011 {
          0 +  16 => lid: Lid,
         32 + 320 => info: NodeInfo,
        352 + 512 => description: NodeDescription,
    }
}

record!(NodeRecord [16, 16, 8, 8, 8, 8, 64, 64, 64, 16, 16, 32, 8, 24, 512], LID = 0, PORT_GUID = 8, DESCRIPTION = 14);

attribute! {
    pub struct PortInfoRecord = 0x0012 {
         0 +  16 => lid: Lid,
        16 +   8 => port: PortNum,
        24 +   8 => options: u8,
        32 + 512 => info: PortInfo,
    }
}

record! {
    PortInfoRecord [
        16, 8, 8, 64, 64, 16, 16, 32, 16, 16, 8, 8, 8, 8, 4, 4, 4, 4, 2, 3, 3, 4, 4, 4, 4, 4, 4, 8, 8, 8, 4, 4, 3, 5, 4,
        1, 1, 1, 1, 16, 16, 16, 8, 1, 2, 5, 3, 5, 4, 4, 16, 8, 24, 16, 4, 4, 3, 5
    ],
    LID = 0, PORT = 1, OPTIONS = 2, CAPABILITIES = 7, CAPABILITIES2 = 53,
}

impl PortInfoRecord {
    /// In the modifier: a port matches if it has at least the request's capabilities.
    pub const SOME_CAPABILITIES: u32 = 1 << 31;
    /// In the options: the requester understands extended speeds.
    pub const EXTENDED_SPEEDS: u8 = 0x80;
}

attribute! {
    pub struct SlToVlRecord = 0x0013 {
         0 + 16 => lid: Lid,
        16 +  8 => input: PortNum,
        24 +  8 => output: PortNum,
        64 + 64 => table: SlToVl,
    }
}

record!(SlToVlRecord [16, 8, 8, 32, 64], LID = 0, INPUT = 1, OUTPUT = 2);

attribute! {
    pub struct SwitchInfoRecord = 0x0014 {
         0 +  16 => lid: Lid,
        32 + 160 => info: SwitchInfo,
    }
}

record!(SwitchInfoRecord [16, 16, 16, 16, 16, 16, 8, 8, 8, 5, 1, 2, 16, 16, 1, 1, 1, 1, 1], LID = 0);

attribute! {
    pub struct LftRecord = 0x0015 {
         0 +  16 => lid: Lid,
        16 +  16 => block: u16,
        64 + 512 => table: LftBlock,
    }
}

record!(LftRecord [16, 16, 32, 512], LID = 0, BLOCK = 1);

attribute! {
    pub struct MftRecord = 0x0017 {
         0 +  16 => lid: Lid,
        16 +   4 => position: u8,
        23 +   9 => block: u16,
        64 + 512 => table: MftBlock,
    }
}

record!(MftRecord [16, 4, 3, 9, 32, 512], LID = 0, POSITION = 1, BLOCK = 3);

attribute! {
    pub struct SmInfoRecord = 0x0018 {
         0 +  16 => lid: Lid,
        32 + 168 => info: SmInfo,
    }
}

record!(SmInfoRecord [16, 16, 64, 64, 32, 4, 4], LID = 0);

attribute! {
    pub struct LinkRecord = 0x0020 {
         0 + 16 => from_lid: Lid,
        16 +  8 => from_port: PortNum,
        24 +  8 => to_port: PortNum,
        32 + 16 => to_lid: Lid,
    }
}

record!(LinkRecord [16, 8, 8, 16], FROM_LID = 0, FROM_PORT = 1, TO_LID = 3);

attribute! {
    pub struct GuidInfoRecord = 0x0030 {
         0 +  16 => lid: Lid,
        16 +   8 => block: u8,
        64 + 512 => table: GuidInfo,
    }
}

record!(GuidInfoRecord [16, 8, 8, 32, 64, 64, 64, 64, 64, 64, 64, 64], LID = 0, BLOCK = 1);

attribute! {
    pub struct PKeyTableRecord = 0x0033 {
         0 +  16 => lid: Lid,
        16 +  16 => block: u16,
        32 +   8 => port: PortNum,
        64 + 512 => table: PKeyBlock,
    }
}

record!(PKeyTableRecord [16, 16, 8, 24, 512], LID = 0, BLOCK = 1, PORT = 2);

attribute! {
    pub struct VlArbRecord = 0x0036 {
         0 +  16 => lid: Lid,
        16 +   8 => port: PortNum,
        24 +   8 => block: u8,
        64 + 512 => table: VlArbBlock,
    }
}

record!(VlArbRecord [16, 8, 8, 32, 512], LID = 0, PORT = 1, BLOCK = 2);
