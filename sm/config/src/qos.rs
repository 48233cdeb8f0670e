//! The QoS tables: each kind of port takes its own value, or else the common one, or else OpenSM's default.

use mad_wire::smp::VlWeight;

use crate::value::{self, Parsed, number};

/// The tables for each kind of port, with every default filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct Qos {
    pub ca: QosTables,
    pub router: QosTables,
    pub switch_port0: QosTables,
    pub switch_external: QosTables,
}

#[derive(Clone, Debug, PartialEq)]
pub struct QosTables {
    pub high_limit: u8,
    pub vlarb_high: Vec<VlWeight>,
    pub vlarb_low: Vec<VlWeight>,
    pub sl_to_vl: [u8; 16],
}

/// How the keys for each kind of port begin, in rsm.toml and in opensm.conf. The first is common to all.
const KINDS: [(&str, &str); 5] = [
    ("qos.", "qos_"),
    ("qos.ca.", "qos_ca_"),
    ("qos.router.", "qos_rtr_"),
    ("qos.switch_port0.", "qos_sw0_"),
    ("qos.switch_external.", "qos_swe_"),
];

/// How they end, and what opensm.conf writes for "not set".
const FIELDS: [(&str, &str, &str); 4] = [
    ("high_limit", "high_limit", "-1"),
    ("vlarb_high", "vlarb_high", "(null)"),
    ("vlarb_low", "vlarb_low", "(null)"),
    ("sl_to_vl", "sl2vl", "(null)"),
];

/// Each key in rsm.toml, the same in opensm.conf, and its default there.
pub(crate) fn names() -> impl Iterator<Item = (String, String, &'static str)> {
    KINDS.into_iter().flat_map(|(own_start, opensm_start)| {
        FIELDS.map(|(own_end, opensm_end, unset)| {
            (format!("{own_start}{own_end}"), format!("{opensm_start}{opensm_end}"), unset)
        })
    })
}

pub(crate) fn keys() -> impl Iterator<Item = String> {
    names().map(|names| names.0)
}

/// The tables that the configuration gives for one kind of port.
#[derive(Default)]
struct Partial {
    high_limit: Option<u8>,
    vlarb_high: Option<Vec<VlWeight>>,
    vlarb_low: Option<Vec<VlWeight>>,
    sl_to_vl: Option<[u8; 16]>,
}

/// The tables so far, in the order of [`KINDS`].
#[derive(Default)]
pub(crate) struct QosDraft([Partial; KINDS.len()]);

impl Partial {
    fn over(self, base: &QosTables) -> QosTables {
        QosTables {
            high_limit: self.high_limit.unwrap_or(base.high_limit),
            vlarb_high: self.vlarb_high.unwrap_or_else(|| base.vlarb_high.clone()),
            vlarb_low: self.vlarb_low.unwrap_or_else(|| base.vlarb_low.clone()),
            sl_to_vl: self.sl_to_vl.unwrap_or(base.sl_to_vl),
        }
    }
}

impl QosDraft {
    pub fn set(&mut self, key: &str, text: &str) -> Parsed<()> {
        // Backwards, because the common prefix begins all the others.
        let mut kinds = KINDS.iter().zip(&mut self.0).rev();
        match kinds.find_map(|(kind, tables)| Some((key.strip_prefix(kind.0)?, tables))) {
            Some(("high_limit", tables)) => tables.high_limit = Some(number(text, 0..=255)?),
            Some(("vlarb_high", tables)) => tables.vlarb_high = Some(arbitration(text)?),
            Some(("vlarb_low", tables)) => tables.vlarb_low = Some(arbitration(text)?),
            Some(("sl_to_vl", tables)) => tables.sl_to_vl = Some(sl_to_vl(text)?),
            _ => return Err("there is no such setting".into()),
        }
        Ok(())
    }

    pub fn finish(self) -> Qos {
        let weights = |first, rest| (0..15).map(move |vl| VlWeight { vl, weight: if vl == 0 { first } else { rest } });
        let [common, ca, router, switch_port0, switch_external] = self.0;
        let common = common.over(&QosTables {
            high_limit: 0,
            vlarb_high: weights(4, 0).collect(),
            vlarb_low: weights(0, 4).collect(),
            sl_to_vl: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 7],
        });
        Qos {
            ca: ca.over(&common),
            router: router.over(&common),
            switch_port0: switch_port0.over(&common),
            switch_external: switch_external.over(&common),
        }
    }
}

fn arbitration(text: &str) -> Parsed<Vec<VlWeight>> {
    let pair = |item: &str| {
        let (vl, weight) = item.split_once(':')?;
        Some(VlWeight { vl: number(vl, 0..=14).ok()?, weight: number(weight, 0..=255).ok()? })
    };
    let table =
        value::items(text).map(pair).collect::<Option<Vec<_>>>().filter(|table| (1..=64).contains(&table.len()));
    table.ok_or_else(|| "write up to 64 pairs of a VL (0 to 14) and a weight (0 to 255), such as 0:64,1:192".into())
}

/// As in OpenSM, the SLs that a short list leaves out use VL 0.
fn sl_to_vl(text: &str) -> Parsed<[u8; 16]> {
    let vls = value::items(text).map(|vl| number(vl, 0..=15).ok()).collect::<Option<Vec<u8>>>();
    let vls =
        vls.filter(|vls| (1..=16).contains(&vls.len())).ok_or("write a VL from 0 to 15 for each of the 16 SLs")?;
    Ok(std::array::from_fn(|sl| vls.get(sl).copied().unwrap_or(0)))
}
