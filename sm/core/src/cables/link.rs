//! A link's error correction, and why it last went down.

use std::fmt;

use mad_wire::pma::FecCounters;
use mad_wire::registers;

/// A link's forward error correction, as PortInfoExtended codes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FecMode(pub u16);

impl FecMode {
    /// Whether it is known what its counters mean.
    pub fn has_counters(self) -> bool {
        (1..=4).contains(&self.0)
    }
}

impl fmt::Display for FecMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match ["none", "Fire-code", "RS-FEC", "LL-RS-FEC", "RS-FEC2"].get(usize::from(self.0)) {
            Some(name) => f.write_str(name),
            None => write!(f, "mode-{}", self.0),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Fec {
    pub mode: FecMode,
    /// The number of blocks that were corrected, and of those that could not be.
    pub blocks: Option<[u64; 2]>,
}

impl Fec {
    /// It chooses the layout as `perfquery -T` does.
    pub fn with_counters(mode: FecMode, counters: &FecCounters, has_rs_fec_counters: bool) -> Fec {
        let sum = |lanes: [u32; 12]| lanes.into_iter().map(u64::from).sum::<u64>();
        let blocks = if has_rs_fec_counters && matches!(mode.0, 2 | 4) {
            [counters.corrected_blocks.into(), counters.uncorrectable_blocks.into()]
        } else {
            [sum(counters.corrected_blocks_by_lane), sum(counters.uncorrectable_blocks_by_lane)]
        };
        Fec { mode, blocks: Some(blocks) }
    }
}

/// Why a link last went down, as its device reports it.
#[derive(Clone, Copy, Debug)]
pub struct LinkDown(pub registers::LinkDown);

/// The codes are those of `local_reason_opcode` in mstflint's register database.
fn describe_reason(code: u8) -> String {
    let known = match code {
        1 => "a cause that the device does not know",
        2 | 28..=30 | 47 => "too many bit errors",
        3..=6 => "loss of lock on the signal",
        9 | 13 | 43 => "too many link errors",
        10 | 39 => "failed retransmission",
        11 => "missed heartbeats",
        12 | 31 => "credits that stopped coming",
        14 => "a buffer overrun",
        15 | 17 | 22 => "a command",
        16 | 18 => "a command, while it had many bit errors",
        20 => "a fault at the far end",
        21 | 32..=34 | 36 | 37 => "a request of the far end",
        23 => "an unplugged cable",
        24 => "a cable that could not be read",
        25 => "an overheated cable",
        26 | 27 => "a cable that draws too much power",
        35 => "overheating at the far end",
        _ => return format!("reason {code}"),
    };
    known.into()
}

impl LinkDown {
    /// `local` or `remote`: the end whose receiver the device blames.
    pub fn blame(&self) -> Option<&'static str> {
        match self.0.blame {
            1 => Some("local"),
            2 => Some("remote"),
            _ => None,
        }
    }

    /// Whether one of the ends names a cause.
    pub fn is_explained(&self) -> bool {
        self.0.local_reason.max(self.0.remote_reason) > 1
    }

    /// Such as `an unplugged cable`. `None` if the link has not gone down.
    pub fn reason(&self) -> Option<String> {
        match (self.0.local_reason, self.0.remote_reason) {
            (0, 0) => None,
            (0 | 1, remote @ 2..) | (0, remote) => Some(format!("{}, as the far end reports", describe_reason(remote))),
            (local, _) => Some(describe_reason(local)),
        }
    }
}
