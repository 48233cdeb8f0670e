//! One task of a punch list.

use serde::Serialize;
use sm_core::fabric::server_name;
use sm_core::health::{End, Finding, Kind};
use utoipa::ToSchema;

use crate::plan::PlannedCable;

/// The names are the plan's own, where it has the cable. All the text is untrusted.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Task {
    pub label: String,
    pub rack: String,
    pub from: String,
    pub from_port: String,
    pub to: String,
    pub to_port: String,
    /// That of its finding.
    pub kind: Kind,
    pub found: String,
    pub action: String,
    pub sheet: Option<String>,
    pub row: Option<usize>,
    /// The sheet and the row in words.
    #[serde(skip)]
    pub(crate) place: String,
}

impl Task {
    pub(crate) fn planned(kind: Kind, cable: &PlannedCable, found: &str, action: &str) -> Task {
        let [from, to] = cable.ends.clone();
        let mut racks = vec![from.rack, to.rack];
        racks.retain(|rack| !rack.is_empty());
        racks.dedup();
        Task {
            label: cable.label.clone(),
            rack: racks.join(" / "),
            from: from.node,
            from_port: from.port,
            to: to.node,
            to_port: to.port,
            kind,
            found: found.into(),
            action: action.into(),
            sheet: cable.place.sheet.as_deref().map(String::from),
            row: Some(cable.place.row),
            place: cable.place.to_string(),
        }
    }

    /// For a finding on no planned cable. It has ends only if it is about one cable.
    pub(crate) fn unplanned(finding: &Finding) -> Task {
        let is_one_cable = finding.ports.len() == 2 && !matches!(finding.kind, Kind::MissingRail | Kind::UnevenUplinks);
        let [(from, from_port), (to, to_port)] = match &finding.ports[..] {
            [a, b] if is_one_cable => [a, b].map(|end| (end.name(), end.port.to_string())),
            _ => Default::default(),
        };
        Task {
            label: String::new(),
            rack: String::new(),
            from,
            from_port,
            to,
            to_port,
            kind: finding.kind,
            found: finding.message.clone(),
            action: finding.action.clone(),
            sheet: None,
            row: None,
            place: String::new(),
        }
    }
}

pub(crate) fn server_of(end: &End) -> Option<String> {
    server_name(end.name.as_ref().unwrap_or(&end.node)).map(str::to_lowercase)
}
