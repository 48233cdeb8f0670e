//! `rsmctl partitions`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::builder::TypedValueParser;
use mad_wire::{Mtu, PKey, Rate};
use rsm_text::{Source, Table, count, printable};
use serde::Serialize;
use sm_api::{
    Edit, Edited, File, Membership, Note, Partition, PartitionChange, PartitionSettings, Partitions, Port, Preview,
    REQUEST_LIMIT, Refusal, Request, Why, WhyReply, host_list, partition_label,
};
use sm_config::Policy;

use super::between_servers;
use super::history;
use super::path::Ends;
use crate::ctl::words::{self, or_dash};
use crate::ctl::{Outcome, Session};

/// Half of what a request may hold, which leaves room for JSON's escapes.
const FILE_LIMIT: u64 = REQUEST_LIMIT as u64 / 2;

#[derive(Debug, clap::Args)]
#[command(after_help = "Alone, it lists each partition's P_Key, MTU and members, and whether the ports hold it.")]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Debug, clap::Args)]
struct Trial {
    /// Only show who would gain and lose
    #[arg(long)]
    dry_run: bool,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Validate a partitions.conf, or the partitions of an rsm.toml. Needs no daemon
    Check(PartitionFile),
    /// Preview who would gain and lose under a file. Exits with 1 if anything would change
    Diff(PartitionFile),
    /// Replace the daemon's partitions by those of a file, and put them in force
    Apply {
        #[command(flatten)]
        file: PartitionFile,
        #[command(flatten)]
        trial: Trial,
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
        #[arg(long)]
        ipoib: bool,
        /// Make a new partition exclusive, so that its members can be in no other exclusive one
        #[arg(long)]
        exclusive: bool,
        #[command(flatten)]
        trial: Trial,
    },
    /// Take hosts out of a partition, or with none remove it, and put that in force
    Remove {
        /// The partition's name or P_Key
        name: String,
        /// Hosts such as node[01-16], port GUIDs, or a switch's ports such as leaf01/1-16
        members: Vec<String>,
        /// Do not ask on a terminal before removing a partition that has members
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        trial: Trial,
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
        trial: Trial,
    },
    /// Mark a partition as exclusive, so that its members can be in no other exclusive one
    Exclusive {
        /// The partition's name or P_Key
        name: String,
        /// Take the mark away
        #[arg(long)]
        off: bool,
        #[command(flatten)]
        trial: Trial,
    },
    /// Change a partition's IPoIB group, MTU, rate, SL or claim on index 0, and put that in force
    Set {
        /// The partition's name or P_Key
        name: String,
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        trial: Trial,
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
        trial: Trial,
    },
    /// Explain why two hosts can or cannot talk
    Why(Ends),
    /// Read from the devices whether members of different partitions can talk. Exits with 1 if any can, or if it cannot tell
    Isolation(super::isolation::Args),
}

#[derive(Debug, clap::Args)]
#[group(required = true, multiple = true)]
struct Settings {
    /// Whether it has an IPoIB broadcast group
    #[arg(long, value_name = "STATE", value_parser = on_or_off())]
    ipoib: Option<bool>,
    /// Whether all of its members hold its key at index 0
    #[arg(long, value_name = "STATE", value_parser = on_or_off())]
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

pub(super) fn run(session: &Session, args: Args) -> Outcome {
    let (edit, trial) = match args.command {
        None => return session.show(&session.ask(&Request::Partitions)?, listing).map(|()| true),
        Some(Command::Check(PartitionFile { file })) => return check(session, &read(&file)?),
        Some(Command::Diff(PartitionFile { file: path })) => {
            let preview: Preview = session.ask(&Request::PartitionsDiff(file(&path)?))?;
            let same = preview.partitions.is_empty();
            session.warn(&preview.notes);
            session
                .show(&preview, |preview| changes(preview) + if same { "No partition would change.\n" } else { "" })?;
            return Ok(same);
        }
        Some(Command::Isolation(args)) => return super::isolation::run(session, args),
        Some(Command::Why(ends)) => {
            let why: Why = match sm_api::why_between(session, &ends.from, &ends.to)? {
                WhyReply::OfPorts(why) => why,
                WhyReply::OfServers(pairs) => return between_servers::show_why(session, &ends, pairs, explanation),
            };
            session.show(&why, explanation)?;
            return Ok(why.can_talk && !why.ipoib_blocked);
        }
        Some(Command::History { name, last }) => return history::run(session, name, last),
        Some(Command::Apply { file: PartitionFile { file: path }, trial }) => (Edit::Apply(file(&path)?), trial),
        Some(Command::Add { name, members, membership, pkey, mtu, ipoib, exclusive, trial }) => {
            (Edit::Add { name, members, membership, pkey, mtu, ipoib, exclusive }, trial)
        }
        Some(Command::Remove { name, members, yes, trial }) => {
            if members.is_empty() && !yes && !trial.dry_run && session.can_ask() {
                confirm_removal(session, &name)?;
            }
            (Edit::Remove { name, members }, trial)
        }
        Some(Command::Move { from, to, members, membership, trial }) => {
            (Edit::Move { from, to, members, membership }, trial)
        }
        Some(Command::Exclusive { name, off, trial }) => (Edit::Exclusive { name, exclusive: !off }, trial),
        Some(Command::Set { name, settings: Settings { ipoib, index0, mtu, rate, sl }, trial }) => {
            (Edit::Set { name, settings: PartitionSettings { ipoib, index0, mtu, rate, sl } }, trial)
        }
        Some(Command::Restore { number, trial }) => (Edit::Restore { number }, trial),
    };
    let request = if trial.dry_run { Request::PartitionsDryRun(edit) } else { Request::PartitionsEdit(edit) };
    let edited: Edited = session.ask(&request)?;
    session.warn(&edited.preview.notes);
    session.show(&edited, |edited| format!("{}{}.\n", changes(&edited.preview), printable(&edited.message)))?;
    Ok(edited.held || edited.dry_run)
}

fn confirm_removal(session: &Session, name: &str) -> Result<(), Refusal> {
    let listed: Partitions = session.ask(&Request::Partitions)?;
    let pkey = name.parse::<PKey>().ok().map(PKey::base);
    let is_meant = |partition: &&Partition| partition.name.eq_ignore_ascii_case(name) || Some(partition.pkey) == pkey;
    let Some(partition) = listed.partitions.iter().find(is_meant) else { return Ok(()) };
    let members = partition.member_count + partition.absent.len();
    if members == 0 || partition.pkey == PKey::DEFAULT {
        return Ok(());
    }
    let who = roster(partition.members.iter().map(|member| (&member.port, member.infrastructure)));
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

/// Hosts by name, and the ports that are marked as infrastructure by their number.
fn roster<'a>(members: impl Iterator<Item = (&'a Port, bool)>) -> Option<String> {
    let (others, hosts): (Vec<_>, Vec<_>) = members.partition(|member| member.1);
    let hosts = (!hosts.is_empty()).then(|| host_list(hosts.iter().map(|member| member.0)));
    let others = (!others.is_empty()).then(|| count(others.len(), "switch port"));
    Some(hosts.into_iter().chain(others).collect::<Vec<_>>().join(" and ")).filter(|text| !text.is_empty())
}

fn listing(reply: &Partitions) -> String {
    let mut table = Table::new(&["NAME", "P_KEY", "FULL KEY", "MTU", "FLAGS", "PORTS", "HELD", "MEMBERS"]);
    let mut below = String::new();
    for partition in &reply.partitions {
        let Partition { name, pkey, member_count, held_count, members, .. } = partition;
        let sl = format!("sl={}", partition.sl);
        let flags = [
            (partition.exclusive, "exclusive"),
            (partition.ipoib, "ipoib"),
            (partition.index0, "index0"),
            (partition.sl != 0, &sl),
        ];
        let flags: Vec<_> = flags.into_iter().filter(|flag| flag.0).map(|flag| flag.1).collect();
        let flags = or_dash(Some(flags.join(",")).filter(|flags| !flags.is_empty()));
        let held = if held_count == member_count { "yes".into() } else { format!("only {held_count}") };
        let kinds = [Membership::Full, Membership::Both, Membership::Limited].into_iter().filter_map(|kind| {
            let members = members.iter().filter(|member| member.membership == kind);
            Some(format!("{kind}: {}", roster(members.map(|member| (&member.port, member.infrastructure)))?))
        });
        let kinds = kinds.collect::<Vec<_>>().join("; ");
        table.row(&[name, pkey, &pkey.full(), &or_dash(partition.mtu), &flags, member_count, &held, &kinds]);

        let label = partition_label(Some(name), *pkey);
        let lacking = members.iter().filter(|member| !member.held).map(|member| &member.port);
        below.extend(lacking.clone().next().map(|_| format!("{label} is NOT HELD by {}\n", words::hosts(lacking))));
        let absent = printable(&partition.absent.join(", ")).into_owned();
        below.extend((!absent.is_empty()).then(|| format!("{label} also names, absent from the fabric: {absent}\n")));
    }
    for stray in &reply.strays {
        below += &format!("{} is held against the policy by {}\n", stray.pkey, words::hosts(stray.ports.iter()));
    }
    format!("{table}{}{below}{}", if below.is_empty() { "" } else { "\n" }, omitted(reply.members_omitted))
}

fn omitted(members: usize) -> String {
    if members == 0 { String::new() } else { format!("{} not listed.\n", count(members, "more member")) }
}

fn changes(preview: &Preview) -> String {
    let partition = |change: &PartitionChange| {
        let name = Some(change.name.as_str()).filter(|name| !name.is_empty());
        let mut text = format!("{}: {}\n", partition_label(name, change.pkey), change.change);
        text.extend(change.details.iter().map(|detail| format!("  {}\n", printable(detail))));
        let mut moves = BTreeMap::<_, Vec<_>>::new();
        for member in &change.members {
            moves.entry((member.before, member.after)).or_default().push(member);
        }
        for ((before, after), members) in moves {
            let whole = members.iter().filter(|member| member.adapter.is_none());
            let mut names = Vec::from_iter(roster(whole.map(|member| (&member.port, member.infrastructure))));
            names.extend(members.iter().filter_map(|member| member.adapter.clone()));
            text += &format!("  {}: {}\n", history::verb(before, after), names.join(", "));
        }
        text
    };
    preview.partitions.iter().map(partition).collect::<String>()
        + &omitted(preview.members_omitted)
        + &words::problems(&preview.problems)
}

fn explanation(why: &Why) -> String {
    let verdict = match (why.can_talk, why.ipoib_blocked) {
        (false, _) => "cannot talk",
        (true, true) => "cannot talk over IPoIB, only by RDMA that does without it",
        (true, false) => "can talk",
    };
    let reasons: String = why.reasons.iter().map(|reason| format!("  {}\n", printable(reason))).collect();
    format!("{} and {} {verdict}:\n{reasons}", why.from, why.to)
}
