//! Reading [`Flags`] from a command line, with clap.

use std::path::PathBuf;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

use super::{Effect, FLAGS, Flag, Flags, Spelling};
use crate::options::Draft;
use crate::value::Parsed;

/// Lets clap refuse a bad value as wrong usage. clap prints the value in its message, so a secret key is not checked
/// here, but when the configuration is loaded.
fn check_value(effect: Effect, text: &str) -> Parsed<String> {
    let is_secret = matches!(effect, Effect::HexKey("sm_key") | Effect::Key("cc_key"));
    if !is_secret && let Some(setting) = effect.setting(Some(text)) {
        let (key, value) = setting?;
        Draft::default().set(key, &value)?;
    }
    Ok(text.into())
}

fn argument(&(usage, effect, help): &Flag) -> Arg {
    let Spelling { short, long, value } = Spelling::of(usage);
    let arg = Arg::new(long).short(short).long(long).help(help).hide(help.is_empty());
    // As with OpenSM, a flag may be repeated. Each debug option counts, and of any other flag the last.
    let arg = match effect {
        Effect::DebugOption => arg.action(ArgAction::Append),
        _ => arg.overrides_with(long),
    };
    match value {
        Some(name) => arg.value_name(name).value_parser(move |text: &str| check_value(effect, text)),
        None => arg.action(ArgAction::SetTrue),
    }
}

impl Args for Flags {
    fn augment_args(command: Command) -> Command {
        let config = Arg::new("config")
            .short('F')
            .long("config")
            .value_name("FILE")
            .value_parser(clap::value_parser!(PathBuf))
            .overrides_with("config")
            .help("Read this rsm.toml or opensm.conf [default: /etc/rsm/rsm.toml, or else OpenSM's file]");
        let args = [config].into_iter().chain(FLAGS.iter().map(argument));
        command.args(args.map(|arg| arg.help_heading("Subnet options")))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Flags::default();
        flags.update_from_arg_matches(matches)?;
        Ok(flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        if let Some(path) = matches.get_one::<PathBuf>("config") {
            self.config = Some(path.clone());
        }
        for &(usage, ..) in FLAGS {
            let Spelling { long, value, .. } = Spelling::of(usage);
            if matches.value_source(long) != Some(ValueSource::CommandLine) {
                continue;
            }
            let mut values: Vec<String> = Vec::new();
            if value.is_some() {
                values.extend(matches.get_many::<String>(long).into_iter().flatten().cloned());
            }
            self.given.insert(long, values.join(" "));
        }
        Ok(())
    }
}
