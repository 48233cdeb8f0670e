//! Changing a partition's flags, in whichever of its rules they count.

use mad_wire::{Mtu, PKey, Rate};
use rsm_text::{Diagnostic, Source};

use super::splice::{self, delete, insert};
use super::{ParsedFile, provision};
use crate::partitions::{Rule, Setting};
use crate::report::{Span, line_around};
use crate::{Partition, WrittenQos};

/// What is `None` stays as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub ipoib: Option<bool>,
    /// For all of its members.
    pub index0: Option<bool>,
    pub mtu: Option<Mtu>,
    pub rate: Option<Rate>,
    pub sl: Option<u8>,
}

impl Settings {
    /// Whether the partition is as these ask.
    pub fn hold_for(&self, partition: &Partition) -> bool {
        let index0_holds = |wanted| partition.index0 == wanted && partition.index0_exempt.is_empty();
        self.ipoib.is_none_or(|wanted| wanted == partition.has_ipoib())
            && self.index0.is_none_or(index0_holds)
            && self.over(partition.written) == partition.written
    }

    fn over(&self, written: WrittenQos) -> WrittenQos {
        WrittenQos {
            mtu: self.mtu.unwrap_or(written.mtu),
            rate: self.rate.unwrap_or(written.rate),
            sl: self.sl.unwrap_or(written.sl),
        }
    }
}

/// Gathers changes to the flags of some rules of one file.
pub(super) struct FlagEdits<'a> {
    file: &'a ParsedFile,
    pub changes: Vec<(Span, String)>,
}

impl<'a> FlagEdits<'a> {
    pub fn new(file: &'a ParsedFile) -> FlagEdits<'a> {
        FlagEdits { file, changes: Vec::new() }
    }

    fn places(rule: &Rule, setting: Setting) -> Vec<Span> {
        rule.settings.iter().filter(|(own, _)| *own == setting).map(|(_, span)| span.clone()).collect()
    }

    /// `text` is a whole flag of partitions.conf, or a value of rsm.toml. A new one follows the rule's other settings.
    fn write(&mut self, rule: &Rule, setting: Setting, text: String) {
        let places = FlagEdits::places(rule, setting);
        if places.is_empty() {
            let last = rule.settings.iter().map(|(_, span)| span.end).max().unwrap_or(rule.head.end);
            self.changes.push(if self.file.is_toml {
                insert(line_around(&self.file.source.text, last).end, format!("\n{} = {text}", setting.key()))
            } else {
                insert(last, format!(", {text}"))
            });
        }
        self.changes.extend(places.into_iter().map(|span| (span, text.clone())));
    }

    fn set_number(&mut self, rule: &Rule, setting: Setting, in_toml: String, code: u8) {
        let text = if self.file.is_toml { in_toml } else { format!("{}={code}", setting.flag()) };
        self.write(rule, setting, text);
    }

    pub fn set_boolean(&mut self, rule: &Rule, setting: Setting, is_on: bool) {
        if is_on {
            return self.write(rule, setting, if self.file.is_toml { "true" } else { setting.flag() }.into());
        }
        for span in FlagEdits::places(rule, setting) {
            self.changes.push(if self.file.is_toml {
                (span, "false".into())
            } else {
                delete(self.file.source.text[..span.start].rfind(',').unwrap_or(span.start)..span.end)
            });
        }
    }

    pub fn apply(mut self) -> Result<ParsedFile, Diagnostic> {
        // What is inserted where a deletion begins has to come before it.
        self.changes.sort_by_key(|(span, _)| (span.start, span.end));
        self.file.with_text(splice::replace(&self.file.source.text, self.changes))
    }
}

/// Gives the partition with this name or P_Key these settings. It leaves a file without that partition as it is.
pub fn configure(source: &Source, partition: &str, settings: &Settings) -> Result<String, Diagnostic> {
    let before = ParsedFile::open(source)?;
    let Some(found) = before.find(partition)?.filter(|found| !settings.hold_for(found)) else {
        return Ok(source.text.clone());
    };
    let spelled_out = spell_out_default(&before, found.pkey)?;
    let file = with_settings(spelled_out.as_ref().unwrap_or(&before), found, settings)?;

    let further_groups = |partition: &Partition| partition.groups.len() - usize::from(partition.has_ipoib());
    let after = file.partition(found.pkey);
    if after.is_some_and(|after| further_groups(after) < further_groups(found)) {
        let error = Diagnostic::error("one of the partition's multicast groups would no longer fit its IPoIB group");
        return Err(error.help(format!("change both in {}, and reload", source.name)));
    }
    let done = after.is_some_and(|after| settings.hold_for(after) && after.members == found.members);
    file.finish(&before, found.pkey, done)
}

/// The default partition needs no rule, and has to get one before it can have flags.
fn spell_out_default(file: &ParsedFile, pkey: PKey) -> Result<Option<ParsedFile>, Diagnostic> {
    if file.rules_of(pkey).next().is_some() {
        return Ok(None);
    }
    let rule = if file.is_toml { splice::CLOSED_TOML } else { splice::CLOSED_CONF };
    file.with_text(splice::append(&file.source.text, rule)).map(Some)
}

fn with_settings(file: &ParsedFile, partition: &Partition, settings: &Settings) -> Result<ParsedFile, Diagnostic> {
    let old = partition.written;
    let new = settings.over(partition.written);
    let gains_ipoib = settings.ipoib == Some(true) && !partition.has_ipoib();
    let mut edits = FlagEdits::new(file);
    for (position, rule) in file.rules_of(partition.pkey).enumerate() {
        if gains_ipoib && position == 0 {
            edits.set_boolean(rule, Setting::Ipoib, true);
        } else if settings.ipoib == Some(false) {
            edits.set_boolean(rule, Setting::Ipoib, false);
        }
        if let Some(claims) = settings.index0 {
            edits.set_boolean(rule, Setting::Index0, claims);
            edits.changes.extend(provision::marks_of(file, rule).into_iter().map(delete));
        }
        // A rule's groups go by its own flags, and the first rule speaks for a partition that has none.
        let has_groups = position == 0 || rule.ipoib || !rule.groups.is_empty();
        let is_moved = settings.ipoib.is_some_and(|wanted| wanted != partition.has_ipoib());
        let default = WrittenQos::default();
        if (has_groups || rule.flags.mtu.is_some())
            && (old.mtu != new.mtu || is_moved)
            && rule.flags.mtu.unwrap_or(default.mtu) != new.mtu
        {
            edits.set_number(rule, Setting::Mtu, new.mtu.to_string(), new.mtu.0);
        }
        if (has_groups || rule.flags.rate.is_some())
            && (old.rate != new.rate || is_moved)
            && rule.flags.rate.unwrap_or(default.rate) != new.rate
        {
            let gbps = f64::from(new.rate.mbps().unwrap_or_default()) / 1000.0;
            edits.set_number(rule, Setting::Rate, gbps.to_string(), new.rate.0);
        }
        if old.sl != new.sl {
            edits.set_number(rule, Setting::Sl, new.sl.to_string(), new.sl);
        }
    }
    edits.apply()
}
