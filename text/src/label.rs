//! What a node is called in print. Every such label can be typed back in, and then means that node alone.

use std::fmt::Display;

use crate::printable;

/// The name, safe to print, with the GUID after it if the name `is_ambiguous`. A node with no name is its GUID.
pub fn node_label(name: &str, guid: impl Display, is_ambiguous: bool) -> String {
    match name.trim() {
        "" => guid.to_string(),
        name if is_ambiguous => format!("{} ({guid})", printable(name)),
        name => printable(name).into_owned(),
    }
}

/// The GUID at the end of a label such as `localhost mlx5_0 (0x0002c903000e0b72)`, or else all of the text.
pub fn guid_part(label: &str) -> &str {
    match label.strip_suffix(')').and_then(|rest| rest.rsplit_once(" (")) {
        Some((_, guid)) if guid.starts_with("0x") => guid,
        _ => label,
    }
}
