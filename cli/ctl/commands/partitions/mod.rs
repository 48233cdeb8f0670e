//! `rsmctl partitions`: its arguments and requests. `render` has the replies as text.

mod history;
mod isolation;
mod render;

use std::path::{Path, PathBuf};

use clap::builder::TypedValueParser;
use mad_wire::{Mtu, PKey, Rate};
use rsm_text::{Diagnostic, Source, count, printable};
use serde::Serialize;
use sm_api::{
    Edit, Edited, File, Membership, Note, Partition, PartitionSettings, Partitions, Preview, REQUEST_LIMIT, Refusal,
    Request, Why, WhyReply, partition_label,
};
use sm_config::Policy;

use self::render::{changes, explanation, listing, member_list};
use super::arguments::Ends;
use super::between_servers;
use crate::ctl::{Outcome, Session};

/// Half of what a request may hold, which leaves room for JSON's escapes.
const FILE_LIMIT: u64 = REQUEST_LIMIT as u64 / 2;

#[derive(Debug, clap::Args)]
#[command(after_help = "With no command, it lists the partitions. PROGRAMMED says whether all members have the P_Key.")]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Debug, clap::Args)]
struct DryRun {
    /// Only show which ports would join or leave which partitions
    #[arg(long)]
    dry_run: bool,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Validate a partitions.conf, or the partitions of an rsm.toml. Needs no daemon
    Check(PartitionFile),
    /// Show which ports would join or leave which partitions under a file. Exits with 1 if anything would change
    Diff(PartitionFile),
    /// Replace the daemon's partitions by those of a file, and put them in force
    Apply {
        #[command(flatten)]
        file: PartitionFile,
        #[command(flatten)]
        preview: DryRun,
    },
    /// Add hosts to a partition, which is created if need be, and put that in force
    Add {
        /// The partition's name or P_Key
        name: String,
        /// Hosts such as node[01-16], port GUIDs, or a switch's ports such as leaf01/1-16. Their GUIDs are stored
        #[arg(required = true)]
        members: Vec<String>,
        /// A limited member reaches only full ones
        #[arg(long, value_name = "KIND", default_value = "full", value_parser = membership())]
        membership: Membership,
        /// The P_Key of a new partition [default: the next that is free]
        #[arg(long)]
        pkey: Option<PKey>,
        /// The MTU of a new partition's groups [default: 2048]
        #[arg(long, value_name = "BYTES", value_parser = mtu)]
        mtu: Option<Mtu>,
        /// Give a new partition an IPoIB broadcast group
        // The state needs its `=`, since the word after `--ipoib` may be the partition or a member.
        #[arg(long, value_name = "STATE", value_parser = on_or_off())]
        #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "on")]
        ipoib: Option<bool>,
        /// Make a new partition exclusive, so that its members can be in no other exclusive one
        #[arg(long)]
        exclusive: bool,
        #[command(flatten)]
        preview: DryRun,
    },
    /// Take hosts out of a partition, or remove the whole partition if no hosts are named
    Remove {
        /// The partition's name or P_Key
        name: String,
        /// Hosts such as node[01-16], port GUIDs, or a switch's ports such as leaf01/1-16
        members: Vec<String>,
        /// Do not ask on a terminal before removing a partition that has members
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        preview: DryRun,
    },
    /// Move hosts from one partition to another, in one change in which no port is in both
    Move {
        /// The name or P_Key of the partition that they leave
        from: String,
        /// The name or P_Key of the partition that they join
        to: String,
        /// Hosts such as node[01-16], port GUIDs, or a switch's ports such as leaf01/1-16
        #[arg(required = true)]
        members: Vec<String>,
        /// A limited member reaches only full ones [default: the one that each port had]
        #[arg(long, value_name = "KIND", value_parser = membership())]
        membership: Option<Membership>,
        #[command(flatten)]
        preview: DryRun,
    },
    /// Mark a partition as exclusive, so that its members can be in no other exclusive one
    Exclusive {
        /// The partition's name or P_Key
        name: String,
        /// Make it an ordinary partition again
        #[arg(long)]
        off: bool,
        #[command(flatten)]
        preview: DryRun,
    },
    /// Change a partition's IPoIB group, MTU, rate or SL, or whether its P_Key is first in its members' tables
    Set {
        /// The partition's name or P_Key
        name: String,
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        preview: DryRun,
    },
    /// List the changes to the partitions: who, when, how, and which ports gained or lost what
    History {
        /// Only those that concern this partition, server or port GUID
        name: Option<String>,
        /// How many of the latest to list
        #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 20)]
        last: usize,
    },
    /// Put the partitions back as they were after a change that `history` lists
    Restore {
        /// The change's number
        number: u64,
        #[command(flatten)]
        preview: DryRun,
    },
    /// Explain why the partitions do or do not let two hosts talk
    Why(Ends),
    /// Read from the devices whether members of different partitions can talk. Exits with 1 if any can, or if it cannot
    /// tell
    Isolation(isolation::Args),
}

#[derive(Debug, clap::Args)]
#[group(required = true, multiple = true)]
struct Settings {
    /// Whether it has an IPoIB broadcast group. Alone, it means on
    #[arg(long, value_name = "STATE", value_parser = on_or_off(), num_args = 0..=1, default_missing_value = "on")]
    ipoib: Option<bool>,
    /// Whether its P_Key is at index 0 of each member's table, which many programs use by default. Alone, it means on
    #[arg(long, value_name = "STATE", value_parser = on_or_off(), num_args = 0..=1, default_missing_value = "on")]
    index0: Option<bool>,
    /// The MTU of its groups. A link with a smaller one cannot join them
    #[arg(long, value_name = "BYTES", value_parser = mtu)]
    mtu: Option<Mtu>,
    /// The rate of its groups, in Gb/s. A slower link cannot join them
    #[arg(long, value_name = "GBPS", value_parser = rate)]
    rate: Option<Rate>,
    /// The SL of its paths and groups. Needs QoS
    #[arg(long, value_parser = clap::value_parser!(u8).range(0..=15))]
    sl: Option<u8>,
}

fn on_or_off() -> impl TypedValueParser<Value = bool> {
    clap::builder::PossibleValuesParser::new(["on", "off"]).map(|word| word == "on")
}

fn rate(text: &str) -> Result<Rate, &'static str> {
    text.parse().ok().and_then(sm_api::rate_of_gbps).ok_or("write a link's rate in Gb/s, such as 10, 56, 100 or 400")
}

#[derive(Debug, clap::Args)]
struct PartitionFile {
    /// A partitions.conf, or an rsm.toml with partitions
    file: PathBuf,
}

fn membership() -> impl TypedValueParser<Value = Membership> {
    clap::builder::PossibleValuesParser::new(["full", "limited", "both"]).map(|name| match name.as_str() {
        "full" => Membership::Full,
        "both" => Membership::Both,
        _ => Membership::Limited,
    })
}

fn mtu(text: &str) -> Result<Mtu, &'static str> {
    text.parse().ok().and_then(Mtu::from_bytes).ok_or("write 256, 512, 1024, 2048 or 4096")
}

fn read(path: &Path) -> Result<Source, Refusal> {
    Source::read(path, FILE_LIMIT).map_err(|error| Refusal::bad_file(vec![error.into()]))
}

fn file(path: &Path) -> Result<File, Refusal> {
    read(path).map(|Source { name, text }| File { name, text })
}

/// A request carries text, so bytes of the file that are not UTF-8 do not reach the manager.
fn file_to_apply(session: &Session, path: &Path) -> Result<File, Refusal> {
    let source = read(path)?;
    if let Some(at) = source.text.find(char::REPLACEMENT_CHARACTER) {
        let message = format!("line {} of {} has bytes that are not UTF-8", source.line_number(at), source.name);
        let help = "the manager's file gets U+FFFD for those that it does not have already. To keep them, save this \
                    file as UTF-8";
        session.warn(&Note::list(&[Diagnostic::warning(message).help(help)]));
    }
    Ok(File { name: source.name, text: source.text })
}

pub(super) fn run(session: &Session, args: Args) -> Outcome {
    let (edit, preview) = match args.command {
        None => return session.show(&session.ask(&Request::Partitions)?, listing).map(|()| true),
        Some(Command::Check(PartitionFile { file })) => return check(session, &read(&file)?),
        Some(Command::Diff(PartitionFile { file })) => return diff(session, &file),
        Some(Command::Isolation(args)) => return isolation::run(session, args),
        Some(Command::Why(ends)) => return why(session, &ends),
        Some(Command::History { name, last }) => return history::run(session, name, last),
        Some(Command::Apply { file: PartitionFile { file: path }, preview }) => {
            (Edit::Apply(file_to_apply(session, &path)?), preview)
        }
        Some(Command::Add { name, members, membership, pkey, mtu, ipoib, exclusive, preview }) => {
            if ipoib == Some(false) {
                check_has_no_ipoib(session, &name)?;
            }
            (Edit::Add { name, members, membership, pkey, mtu, ipoib: ipoib == Some(true), exclusive }, preview)
        }
        Some(Command::Remove { name, members, yes, preview }) => {
            if members.is_empty() && !yes && !preview.dry_run && session.is_interactive() {
                confirm_removal(session, &name)?;
            }
            (Edit::Remove { name, members }, preview)
        }
        Some(Command::Move { from, to, members, membership, preview }) => {
            (Edit::Move { from, to, members, membership }, preview)
        }
        Some(Command::Exclusive { name, off, preview }) => (Edit::Exclusive { name, exclusive: !off }, preview),
        Some(Command::Set { name, settings: Settings { ipoib, index0, mtu, rate, sl }, preview }) => {
            (Edit::Set { name, settings: PartitionSettings { ipoib, index0, mtu, rate, sl } }, preview)
        }
        Some(Command::Restore { number, preview }) => (Edit::Restore { number }, preview),
    };
    let stray_state = state_taken_for_a_name(&edit);
    let request = if preview.dry_run { Request::PartitionsDryRun(edit) } else { Request::PartitionsEdit(edit) };
    let edited: Edited = session.ask(&request).map_err(|mut refusal| {
        if let Some(state) = stray_state
            && refusal.is_of_an_unknown_name()
        {
            let hint = format!("`{state}` was taken for a name. If it is meant for --ipoib, write `--ipoib={state}`");
            refusal.notes.extend(Note::list(&[Diagnostic::note(hint)]));
        }
        refusal
    })?;
    session.warn(&edited.preview.notes);
    session.show(&edited, |edited| format!("{}{}.\n", changes(&edited.preview), printable(&edited.message)))?;
    Ok(edited.held || edited.dry_run)
}

/// The `on` or `off` among the names of an `add --ipoib`, if there is one.
fn state_taken_for_a_name(edit: &Edit) -> Option<&'static str> {
    let Edit::Add { name, members, ipoib: true, .. } = edit else { return None };
    ["on", "off"].into_iter().find(|state| name == state || members.iter().any(|member| member == state))
}

/// An [`Edit::Add`] cannot ask for no IPoIB, so the manager would not see that `--ipoib=off` contradicts the partition.
fn check_has_no_ipoib(session: &Session, name: &str) -> Result<(), Refusal> {
    match look_up(session, name)? {
        Some(partition) if partition.ipoib => {
            let message = format!("partition `{}` exists already, with IPoIB", printable(&partition.name));
            let help =
                format!("leave that option out, or first run `rsmctl partitions set {} --ipoib=off`", partition.pkey);
            Err(Refusal::refused("nothing was changed").because(&[Diagnostic::error(message).help(help)]))
        }
        _ => Ok(()),
    }
}

/// The partition in force that has this name or P_Key.
fn look_up(session: &Session, name: &str) -> Result<Option<Partition>, Refusal> {
    let listed: Partitions = session.ask(&Request::Partitions)?;
    let pkey = name.parse::<PKey>().ok().map(PKey::base);
    let is_meant = |partition: &Partition| partition.name.eq_ignore_ascii_case(name) || Some(partition.pkey) == pkey;
    Ok(listed.partitions.into_iter().find(is_meant))
}

/// Succeeds only if nothing would change, as `diff` does.
fn diff(session: &Session, path: &Path) -> Outcome {
    let preview: Preview = session.ask(&Request::PartitionsDiff(file(path)?))?;
    let is_same = preview.changes_nothing();
    session.warn(&preview.notes);
    session.show(&preview, |preview| changes(preview) + if is_same { "No partition would change.\n" } else { "" })?;
    Ok(is_same)
}

fn why(session: &Session, ends: &Ends) -> Outcome {
    let why: Why = match sm_api::why_between(session, &ends.from, &ends.to)? {
        WhyReply::OfPorts(why) => why,
        WhyReply::OfServers(pairs) => return between_servers::show_why(session, ends, pairs, explanation),
    };
    session.show(&why, explanation)?;
    Ok(why.can_talk && !why.ipoib_blocked)
}

fn confirm_removal(session: &Session, name: &str) -> Result<(), Refusal> {
    let Some(partition) = look_up(session, name)? else { return Ok(()) };
    let members = partition.member_count + partition.absent.len();
    if members == 0 || partition.pkey == PKey::DEFAULT {
        return Ok(());
    }
    let who = member_list(partition.members.iter().map(|member| (&member.port, member.infrastructure)));
    let label = partition_label(Some(&partition.name), partition.pkey);
    let who = who.map(|it| format!(": {it}"));
    session.confirm(&format!("{label} has {}{}. Remove it?", count(members, "member"), who.unwrap_or_default()))
}

fn check(session: &Session, source: &Source) -> Outcome {
    #[derive(Serialize)]
    struct Checked<'a> {
        file: &'a str,
        partitions: Vec<Named>,
        notes: Vec<Note>,
    }
    #[derive(Serialize)]
    struct Named {
        name: String,
        pkey: PKey,
    }
    // The file alone does not say whether QoS or both memberships are on, so neither earns a warning.
    let parsed = sm_config::parse_policy(source, &Policy { qos: true, allow_both: true, ..Policy::default() });
    let (policy, notes) = parsed.map_err(Refusal::bad_file)?;
    let partitions = policy.partitions.into_iter().map(|found| Named { name: found.name, pkey: found.pkey }).collect();
    let checked = Checked { file: &source.name, partitions, notes: Note::list(&notes) };
    session.warn(&checked.notes);
    session.show(&checked, |checked| {
        format!("{} is valid: {}\n", printable(checked.file), count(checked.partitions.len(), "partition"))
    })?;
    Ok(true)
}
