//! `-c`: writing a configuration to start from.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rsm_text::{Access, Diagnostic, Source, save_file};
use sm_config::{FILE_LIMIT, OpensmConf};

use super::args::{Args, Format};
use super::failure::Failure;
use super::log;

/// A tool that was written for OpenSM shows that by the program that it runs, or by the file that it asks for.
fn format_for(path: &Path) -> Format {
    let says_opensm = |path: &Path| path.file_name().is_some_and(|name| name.to_string_lossy().contains("opensm"));
    let runs_as_opensm = std::env::args_os().next().is_some_and(|program| says_opensm(Path::new(&program)));
    let is_opensms = runs_as_opensm || says_opensm(path) || path.parent().is_some_and(|it| it.ends_with("opensm"));
    if is_opensms && path.extension().is_none_or(|ending| ending != "toml") { Format::Opensm } else { Format::Toml }
}

/// As with OpenSM, it has the values of the flags and of the opensm.conf in force.
fn opensm_conf(args: &Args, target: &Path) -> Result<OpensmConf, Diagnostic> {
    let usual = || sm_config::find_opensm_conf(&args.system()?);
    let in_force = match args.flags.config.clone().or_else(usual) {
        Some(path) if path != target || path.exists() => Some(Source::read(&path, FILE_LIMIT)?),
        _ => None,
    };
    Ok(sm_config::create_opensm_conf(&args.flags, in_force.as_ref()))
}

pub fn create(args: &Args, path: &Path) -> Result<(), Failure> {
    let (text, access) = match args.config_format.unwrap_or_else(|| format_for(path)) {
        Format::Toml => (sm_config::sample().to_owned(), Access::Umask),
        Format::Opensm => {
            let conf = opensm_conf(args, path)?;
            log::tell_all(&conf.warnings);
            (conf.text, if conf.has_secret { Access::Private } else { Access::Umask })
        }
    };
    let has_text = fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() > 0);
    if has_text && !fs::read(path).is_ok_and(|held| held == text.as_bytes()) {
        let help = "name a new file. `rsmctl import-opensm` turns an opensm.conf into rsm.toml";
        return Err(Diagnostic::error(format!("{} exists, and is left as it is", path.display())).help(help).into());
    }
    if has_text {
        return Ok(());
    }
    write(path, &text, access).map_err(|error| Failure::refused(format!("cannot write {}: {error}", path.display())))
}

fn write(path: &Path, text: &str, access: Access) -> io::Result<()> {
    if path == Path::new("-") {
        return io::stdout().write_all(text.as_bytes());
    }
    // /etc/rsm does not exist before the first start.
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    if path.symlink_metadata().is_err() {
        return save_file(path, access, |out| out.write_all(text.as_bytes()));
    }
    // What is there already is /dev/stdout, a pipe, a link or an empty file that the caller has prepared. A rename
    // would put another file in its place.
    let mode = if access == Access::Private { 0o600 } else { 0o666 };
    File::options().write(true).create(true).truncate(true).mode(mode).open(path)?.write_all(text.as_bytes())
}
