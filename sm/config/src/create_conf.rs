//! Writing an opensm.conf as `opensm -c` does, for tools that then set keys in it line by line.

use std::collections::BTreeMap;

use rsm_text::{Diagnostic, Source};

use crate::opensm::{DEFAULTS, is_same_value, split_line};
use crate::value::{trim, without_comment};
use crate::{Flags, document};

/// A generated opensm.conf.
pub struct OpensmConf {
    pub text: String,
    /// Whether it holds a key that is not the default, and so is for its owner's eyes only.
    pub has_secret: bool,
    /// What it leaves out.
    pub warnings: Vec<Diagnostic>,
}

/// Every key with the value that the flags give it, or else the file `in_force`, or else its default.
pub fn create_opensm_conf(flags: &Flags, in_force: Option<&Source>) -> OpensmConf {
    let mut conf = OpensmConf { text: String::new(), has_secret: false, warnings: Vec::new() };
    // Some keys are repeated, once for each SL.
    let mut values = BTreeMap::<String, Vec<&str>>::new();
    match in_force {
        Some(source) if document::is_toml(source) => {
            conf.warnings.push(Diagnostic::warning(format!("the values of {} are not written", source.name)));
        }
        Some(source) => {
            for line in source.lines().map(|(_, line)| trim(without_comment(line))).filter(|line| !line.is_empty()) {
                let (name, value) = split_line(line);
                values.entry(name.to_ascii_lowercase()).or_default().push(value);
            }
        }
        None => {}
    }
    let (given, others) = flags.opensm_keys();
    for (&name, value) in &given {
        values.insert(name.into(), vec![value]);
    }
    for name in others {
        conf.warnings.push(Diagnostic::warning(format!("{name} is not written")).help("give it at each start"));
    }

    for line in DEFAULTS.lines() {
        let (name, default) = split_line(line);
        match values.remove(name) {
            Some(values) => conf.add(name, &values, default),
            None => conf.text += &format!("{line}\n"),
        }
    }
    if !values.is_empty() {
        conf.text += "\n# Keys that OpenSM 3.3.23 does not have\n";
    }
    for (name, values) in values {
        conf.add(&name, &values, "0");
    }
    conf
}

impl OpensmConf {
    fn add(&mut self, name: &str, values: &[&str], default: &str) {
        for value in values {
            self.has_secret |= name.ends_with("key") && !is_same_value(value, default);
            self.text += &format!("{name} {value}\n");
        }
    }
}
