//! Bringing a manager's own partition file up to a policy that came from elsewhere.

use std::path::Path;

use rsm_text::{Diagnostic, Source};
use sm_config::{Policy, PolicyText, edit};

use super::rules::LocalPolicy;

/// What `current` has to become to hold `policy`. `is_settings` says that it is the rsm.toml, which holds more.
pub(crate) fn holding(current: &Source, is_settings: bool, policy: &PolicyText) -> Result<String, Diagnostic> {
    if is_settings { edit::replace(Some(current), &policy.source()) } else { Ok(policy.text.to_string()) }
}

/// Saves partitions that no history has beside their file, before another manager's take their place.
pub(crate) fn keep_copy(path: &Path, own: &PolicyText) {
    let copy = path.with_added_extension("replaced");
    match edit::write_copy(path, &copy, &own.text) {
        Ok(()) => {
            tracing::warn!("this manager's own partitions are not the shared ones, and are kept in {}", copy.display())
        }
        Err(error) => tracing::warn!("{}", error.brief()),
    }
}

/// Writes the policy in force into the file, and gives the file's whole text and its partitions. A file that someone
/// has changed, and not yet reloaded, is left alone.
pub(crate) fn catch_up(
    path: &Path,
    is_settings: bool,
    local_policy: &LocalPolicy,
    in_force: &Policy,
) -> Result<(String, PolicyText), Diagnostic> {
    let mut whole = String::new();
    let read = |source: &Source| PolicyText::read(source, in_force).map_err(|mut errors| errors.swap_remove(0));
    let written = edit::update(path, edit::Rewrite::Replacement, |current| {
        if current.text != *local_policy.file.text {
            let (text, policy, _) = read(current)?;
            if policy.fingerprint() == in_force.fingerprint() {
                whole = current.text.clone();
                return Ok(whole.clone());
            }
            if text.text != local_policy.file.text {
                return Err(Diagnostic::error("it has been changed since it was read"));
            }
        }
        whole = holding(current, is_settings, &local_policy.history.text)?;
        Ok(whole.clone())
    })?;
    if let Some(written) = &written {
        warn_of_unknown_bytes(path, written);
    }
    if whole == *local_policy.history.text.text {
        return Ok((whole, local_policy.history.text.clone()));
    }
    let (text, ..) = read(&Source::new(path.display().to_string(), &whole))?;
    Ok((whole, text))
}

/// Requests, the history and other managers carry a policy as text, so bytes that were not UTF-8 do not arrive with it.
pub(crate) fn warn_of_unknown_bytes(path: &Path, written: &edit::Written) {
    if let Some(line) = written.line_with_unknown_bytes {
        tracing::warn!("line {line} of {} has U+FFFD in place of bytes that were not UTF-8", path.display());
    }
}
