//! Graphviz's language.

use sm_api::{Link, NodeKind, Topology};

use crate::ctl::formatting;

/// A label may also hold HTML's entities.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;"))
}

pub(super) fn render(topology: &Topology) -> String {
    let mut text = String::from("graph fabric {\n");
    for node in &topology.nodes {
        let shape = if node.kind == NodeKind::Switch { "box" } else { "ellipse" };
        let label = quoted(&node.port(Default::default()).node_label());
        text += &format!("  \"{}\" [label={label}, shape={shape}];\n", node.guid);
    }
    for link @ Link { ports: [a, b], .. } in &topology.links {
        let style = if link.state == "Active" && link.avoided.is_none() { "" } else { ", style=dashed" };
        let labels = format!(
            "taillabel={}, headlabel={}, tooltip={}",
            a.port,
            b.port,
            quoted(&formatting::width_and_speed(link))
        );
        text += &format!("  \"{}\" -- \"{}\" [{labels}{style}];\n", a.guid, b.guid);
    }
    text + "}\n"
}
