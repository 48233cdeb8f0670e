//! The widths and speeds that links may train at, by their names in rsm.toml and their codes in opensm.conf.

use crate::value::{self, Parsed};

pub(crate) const WIDTHS_KEY: &str = "ports.link_widths";
pub(crate) const SPEEDS_KEY: &str = "ports.link_speeds";
pub(crate) const EXTENDED_SPEEDS_KEY: &str = "ports.link_speeds_ext";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkRates {
    pub widths: Enabled,
    /// SDR, DDR and QDR.
    pub speeds: Enabled,
    /// FDR to NDR.
    pub extended_speeds: Enabled,
    pub fdr10: Fdr10,
}

/// What one of PortInfo's masks should hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Enabled {
    /// There is no setting, so ports are left as they are.
    #[default]
    Unset,
    /// The same by choice, also where a reload has taken a limit away.
    Keep,
    /// All that the port supports.
    All,
    /// Those of these bits that the port supports. Only the extended speeds can do without any.
    Only(u8),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fdr10 {
    /// Ports are left as they are.
    #[default]
    Unset,
    /// They are not even asked, so that a link at FDR10 shows as QDR.
    Ignored,
    Enabled,
    Disabled,
}

impl LinkRates {
    /// These settings as they follow `earlier` ones. A limit that is taken out of the file is taken off the ports too.
    pub fn after(self, earlier: LinkRates) -> LinkRates {
        let follow = |now, earlier| match (now, earlier) {
            (Enabled::Unset, Enabled::All | Enabled::Only(_)) => Enabled::All,
            _ => now,
        };
        LinkRates {
            widths: follow(self.widths, earlier.widths),
            speeds: follow(self.speeds, earlier.speeds),
            extended_speeds: follow(self.extended_speeds, earlier.extended_speeds),
            fdr10: match (self.fdr10, earlier.fdr10) {
                (Fdr10::Unset, Fdr10::Enabled | Fdr10::Disabled) => Fdr10::Enabled,
                (now, _) => now,
            },
        }
    }
}

/// How one mask is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Mask {
    /// The name of each bit, from bit 0.
    names: &'static [&'static str],
    /// OpenSM's code for all that the port supports.
    all: u8,
    /// Its code for none, if a link can do with none.
    off: Option<u8>,
}

pub(crate) const WIDTHS: Mask = Mask { names: &["1x", "4x", "8x", "12x", "2x"], all: 255, off: None };
pub(crate) const SPEEDS: Mask = Mask { names: &["SDR", "DDR", "QDR"], all: 15, off: None };
pub(crate) const EXTENDED_SPEEDS: Mask = Mask { names: &["FDR", "EDR", "HDR", "NDR"], all: 31, off: Some(30) };

impl Mask {
    /// Reads rsm.toml's words.
    pub fn parse(self, text: &str) -> Parsed<Enabled> {
        match text.to_ascii_lowercase().as_str() {
            "keep" => return Ok(Enabled::Keep),
            "all" => return Ok(Enabled::All),
            "off" if self.off.is_some() => return Ok(Enabled::Only(0)),
            _ => {}
        }
        let off = if self.off.is_some() { ", \"off\"" } else { "" };
        let help = || format!("write \"all\"{off}, \"keep\", or a list of some of {}", self.names.join(", "));
        let mut mask = 0;
        for item in value::items(text) {
            mask |= 1 << self.names.iter().position(|name| name.eq_ignore_ascii_case(item)).ok_or_else(help)?;
        }
        if mask == 0 { Err(help()) } else { Ok(Enabled::Only(mask)) }
    }

    /// rsm.toml's words for OpenSM's code.
    pub fn translate(self, text: &str) -> Parsed<String> {
        let most = (1 << self.names.len()) - 1;
        match value::number::<u8>(text, 0..=255) {
            Ok(0) => Ok("keep".into()),
            Ok(code) if code == self.all => Ok("all".into()),
            Ok(code) if Some(code) == self.off => Ok("off".into()),
            Ok(code) if code <= most => {
                let members = self.names.iter().enumerate().filter(|(bit, _)| code >> bit & 1 != 0);
                Ok(members.map(|(_, name)| *name).collect::<Vec<_>>().join(","))
            }
            _ => {
                let off = self.off.map(|code| format!("{code} for none, ")).unwrap_or_default();
                Err(format!("write a mask from 1 to {most}, {off}{} for all, or 0 to leave ports alone", self.all))
            }
        }
    }
}

pub(crate) fn fdr10(text: &str) -> Parsed<Fdr10> {
    match value::boolean(text) {
        Ok(true) => Ok(Fdr10::Enabled),
        Ok(false) => Ok(Fdr10::Disabled),
        Err(_) if text.eq_ignore_ascii_case("ignore") => Ok(Fdr10::Ignored),
        Err(_) => Err("write true, false or \"ignore\"".into()),
    }
}

/// rsm.toml's word for OpenSM's code.
pub(crate) fn translate_fdr10(text: &str) -> Parsed<String> {
    let code: usize = value::number(text, 0..=2)?;
    Ok(["ignore", "true", "false"][code].into())
}
