//! The attributes of performance management.

use crate::{Gid, Lid, PKey, PortNum, attribute};

attribute! {
    /// What an agent can do, and where to ask it instead. The SA has one too.
    pub struct ClassPortInfo = 0x0001 {
          0 +   8 => base_version: u8,
          8 +   8 => class_version: u8,
         16 +  16 => capabilities: u16,
         32 +  27 => capabilities2: u32,
         59 +   5 => resp_time_value: u8,
         64 + 128 => redirect_gid: Gid,
        192 +   8 => redirect_traffic_class: u8,
        200 +   4 => redirect_sl: u8,
        204 +  20 => redirect_flow_label: u32,
        224 +  16 => redirect_lid: Lid,
        240 +  16 => redirect_pkey: PKey,
        264 +  24 => redirect_qp: u32,
        288 +  32 => redirect_qkey: u32,
        320 + 128 => trap_gid: Gid,
        448 +   8 => trap_traffic_class: u8,
        456 +   4 => trap_sl: u8,
        460 +  20 => trap_flow_label: u32,
        480 +  16 => trap_lid: Lid,
        496 +  16 => trap_pkey: PKey,
        512 +   8 => trap_hop_limit: u8,
        520 +  24 => trap_qp: u32,
        544 +  32 => trap_qkey: u32,
    }
}

/// The bits of a PMA's [`ClassPortInfo::capabilities`].
pub mod capability {
    pub const ALL_PORT_SELECT: u16 = 1 << 8;
    pub const EXTENDED: u16 = 1 << 9;
    /// Extended counters, but not those of unicast and multicast packets.
    pub const EXTENDED_NO_IETF: u16 = 1 << 10;
    pub const XMIT_WAIT: u16 = 1 << 12;
    /// The counters of a whole port in [`super::FecCounters`].
    pub const RS_FEC_COUNTERS: u16 = 1 << 14;
    pub const QP1_DROPPED: u16 = 1 << 15;
    /// In `capabilities2`: the extended counters include errors and XmitWait.
    pub const EXTENDED_ERRORS: u32 = 1 << 1;
}

attribute! {
    /// Each counter stops at its largest value. Data is counted in four-byte words. A Set clears those that
    /// `counter_select` names, from bit 0 in the order below; XmitWait and QP1Dropped are bits 0 and 1 of
    /// `counter_select2`.
    pub struct PortCounters = 0x0012 {
          8 +  8 => port_select: PortNum,
         16 + 16 => counter_select: u16,
         32 + 16 => symbol_errors: u16,
         48 +  8 => link_error_recovery: u8,
         56 +  8 => link_downed: u8,
         64 + 16 => rcv_errors: u16,
         80 + 16 => rcv_remote_physical_errors: u16,
         96 + 16 => rcv_switch_relay_errors: u16,
        112 + 16 => xmit_discards: u16,
        128 +  8 => xmit_constraint_errors: u8,
        136 +  8 => rcv_constraint_errors: u8,
        144 +  8 => counter_select2: u8,
        152 +  4 => local_link_integrity_errors: u8,
        156 +  4 => excessive_buffer_overruns: u8,
        160 + 16 => qp1_dropped: u16,
        176 + 16 => vl15_dropped: u16,
        192 + 32 => xmit_data: u32,
        224 + 32 => rcv_data: u32,
        256 + 32 => xmit_packets: u32,
        288 + 32 => rcv_packets: u32,
        320 + 32 => xmit_wait: u32,
    }
}

attribute! {
    /// Those from `symbol_errors` on exist only with [`capability::EXTENDED_ERRORS`].
    pub struct PortCountersExtended = 0x001d {
           8 +  8 => port_select: PortNum,
          16 + 16 => counter_select: u16,
          32 + 32 => counter_select2: u32,
          64 + 64 => xmit_data: u64,
         128 + 64 => rcv_data: u64,
         192 + 64 => xmit_packets: u64,
         256 + 64 => rcv_packets: u64,
         320 + 64 => unicast_xmit_packets: u64,
         384 + 64 => unicast_rcv_packets: u64,
         448 + 64 => multicast_xmit_packets: u64,
         512 + 64 => multicast_rcv_packets: u64,
         576 + 64 => symbol_errors: u64,
         640 + 64 => link_error_recovery: u64,
         704 + 64 => link_downed: u64,
         768 + 64 => rcv_errors: u64,
         832 + 64 => rcv_remote_physical_errors: u64,
         896 + 64 => rcv_switch_relay_errors: u64,
         960 + 64 => xmit_discards: u64,
        1024 + 64 => xmit_constraint_errors: u64,
        1088 + 64 => rcv_constraint_errors: u64,
        1152 + 64 => local_link_integrity_errors: u64,
        1216 + 64 => excessive_buffer_overruns: u64,
        1280 + 64 => vl15_dropped: u64,
        1344 + 64 => xmit_wait: u64,
        1408 + 64 => qp1_dropped: u64,
    }
}

attribute! {
    /// PortExtendedSpeedsCounters, which has two layouts (`fields.c` in libibmad). With RS-FEC or RS-FEC2 and
    /// [`capability::RS_FEC_COUNTERS`], blocks are counted for the whole port, and otherwise by lane.
    pub struct FecCounters = 0x001f {
           8 +   8 => port_select: PortNum,
         352 + 384 => corrected_blocks_by_lane: [u32; 12],
         736 + 384 => uncorrectable_blocks_by_lane: [u32; 12],
        1120 +  32 => corrected_blocks: u32,
        1152 +  32 => uncorrectable_blocks: u32,
    }
}
