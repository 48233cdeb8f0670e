//! What many replies share.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use mad_wire::{Guid, PortNum};
use rsm_text::{Diagnostic, Severity, printable};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A port. It displays as `leaf01/7`, safe to print.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct Port {
    /// The node's whole description. Untrusted.
    pub node: String,
    /// The node's GUID.
    pub guid: Guid,
    pub port: PortNum,
    /// The node's entry in the node name map.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The name would not find this node alone, so its label has the GUID too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ambiguous: bool,
}

impl Port {
    /// What to call the node, safe to print.
    pub fn node_label(&self) -> String {
        rsm_text::node_label(self.name.as_ref().unwrap_or(&self.node), self.guid, self.ambiguous)
    }

    /// The first word of the node's name, unless that is still the one from the factory, which many share.
    pub fn host_name(&self) -> Option<&str> {
        let name = self.name.as_ref().unwrap_or(&self.node);
        if name.contains("Mellanox Technologies") { None } else { name.split_whitespace().next() }
    }
}

impl Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.node_label(), self.port)
    }
}

/// The nodes of these ports in few words, safe to print: `node[01-16]`, and then the GUIDs of those with no name of
/// their own.
pub fn host_list<'a>(ports: impl IntoIterator<Item = &'a Port>) -> String {
    let mut names = Vec::new();
    let mut guids = BTreeSet::new();
    for port in ports {
        match port.host_name() {
            Some(name) if !port.ambiguous => names.push(printable(name)),
            _ => {
                guids.insert(port.guid);
            }
        }
    }
    let mut parts = Vec::new();
    if !names.is_empty() {
        parts.push(rsm_text::hostlist::compress(names.iter().map(|name| &**name)));
    }
    parts.extend(guids.iter().map(Guid::to_string));
    parts.join(",")
}

/// An error, a warning or a note about a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Note {
    pub severity: Severity,
    /// The place, the cause and the fix on one line.
    pub message: String,
    /// The same for a terminal, with the line at fault.
    pub rendered: String,
}

impl Note {
    pub fn list(diagnostics: &[Diagnostic]) -> Vec<Note> {
        let note = |diagnostic: &Diagnostic| Note {
            severity: diagnostic.severity,
            message: diagnostic.brief(),
            rendered: diagnostic.to_string(),
        };
        diagnostics.iter().map(note).collect()
    }
}

/// The result of a request that changes something.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Done {
    /// Safe to print.
    pub message: String,
    pub notes: Vec<Note>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RefusalKind {
    /// The answer is no.
    Refused,
    Usage,
    Unreachable,
    /// Nothing was done, and the same request may be made again.
    Busy,
    /// The client may not ask this. It is given only over HTTP.
    Denied,
}

/// Why a request has no reply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, ToSchema)]
#[error("{message}")]
pub struct Refusal {
    pub kind: RefusalKind,
    pub message: String,
    pub notes: Vec<Note>,
}

impl Refusal {
    pub fn new(kind: RefusalKind, message: impl Display) -> Refusal {
        Refusal { kind, message: message.to_string(), notes: Vec::new() }
    }

    pub fn refused(message: impl Display) -> Refusal {
        Refusal::new(RefusalKind::Refused, message)
    }

    /// Also for a name that names nothing, so that a script never takes a typo for the answer no.
    pub fn usage(message: impl Display) -> Refusal {
        Refusal::new(RefusalKind::Usage, message)
    }

    /// Whether a name in the request names nothing. Released clients know no kind for that, so the words tell.
    pub fn is_of_an_unknown_name(&self) -> bool {
        const OPENINGS: [&str; 7] = [
            "no node is called ",
            "no node or port is called ",
            "no adapter on the fabric has the name ",
            "no partition is called ",
            "there is no partition ",
            "no policy is kept for change ",
            "the simulated fabric has no node ",
        ];
        self.kind == RefusalKind::Usage
            && (OPENINGS.iter().any(|words| self.message.starts_with(words)) || self.message.contains(" has no port "))
    }

    pub fn unreachable(message: impl Display) -> Refusal {
        Refusal::new(RefusalKind::Unreachable, message)
    }

    pub fn bad_file(errors: Vec<Diagnostic>) -> Refusal {
        Refusal::refused("the file is refused").because(&errors)
    }

    pub fn because(self, diagnostics: &[Diagnostic]) -> Refusal {
        Refusal { notes: Note::list(diagnostics), ..self }
    }
}
