//! Lines of opensm.conf that OpenSM does not read as their author meant them. rsm obeys such a line, unless that could
//! weaken protection or give ports other addresses.

use rsm_text::Diagnostic;

use super::Handling;
use super::bad_values::is_protective;
use super::keys::Form;
use crate::value::{boolean, trim};

/// The keys that can weaken protection or renumber ports.
const GUARDED: [&str; 8] = [
    "no_partition_enforcement",
    "part_enforce",
    "m_key_lease_period",
    "reassign_lids",
    "honor_guid2lid_file",
    "lmc",
    "lmc_esp0",
    "subnet_prefix",
];

/// What rsm does with such a line.
#[derive(Clone, Copy)]
pub(super) enum Treatment {
    Obey,
    PassOver,
    /// OpenSM finds the key, and takes this for its value.
    ReadAs(&'static str),
}

/// One line of a known key.
pub(super) struct WrittenLine<'a> {
    /// The key in small letters.
    pub name: &'a str,
    pub line: &'a str,
    pub value: &'a str,
}

impl WrittenLine<'_> {
    /// `None` if OpenSM and rsm read the line alike. `follows_well_formed_line` says that they do so with an earlier
    /// line of this key.
    pub fn treatment(&self, handling: &Handling, follows_well_formed_line: bool) -> Option<Treatment> {
        let Handling::Applied { form, default, key, .. } = handling else { return None };
        let is_boolean = matches!(form, Form::Boolean | Form::Unenforced | Form::OriginalRates);
        let is_mode = self.name == "part_enforce";
        let after_key = self.line.strip_prefix(self.name).filter(|rest| !rest.starts_with('='));
        let is_value_misread = after_key.is_some_and(|rest| trim(rest).starts_with('='))
            || is_boolean && self.value != "TRUE" && boolean(self.value) == Ok(true)
            || is_mode
                && ["in", "out", "off"].iter().any(|it| self.value != *it && self.value.eq_ignore_ascii_case(it));
        if after_key.is_some() && !is_value_misread {
            return None;
        }
        let is_guarded = GUARDED.contains(&self.name);
        Some(if is_guarded && after_key.is_some() && (is_boolean || is_mode) {
            Treatment::ReadAs(default)
        } else if is_guarded || follows_well_formed_line && is_protective(key) {
            Treatment::PassOver
        } else {
            Treatment::Obey
        })
    }
}

impl Treatment {
    pub fn warning(self, name: &str) -> Diagnostic {
        let message = match self {
            Treatment::Obey => format!("rsm applies this `{name}`, which OpenSM would not"),
            Treatment::PassOver => format!("rsm does not apply this `{name}`, since OpenSM would not"),
            Treatment::ReadAs(value) => format!("rsm reads this `{name}` as {value}, since OpenSM would"),
        };
        let help = "OpenSM wants the key in small letters, a space and no `=`, TRUE in capitals, and other words in \
                    small letters";
        Diagnostic::warning(message).help(help)
    }
}
