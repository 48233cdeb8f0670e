//! The progress bar. Only the log writer touches it, since drawing can block.

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use sm_daemon::Progress;

use super::writer;

static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// The bar is cleared when this is dropped.
pub struct Bar;

impl Bar {
    pub fn show(&self, progress: Progress) {
        writer::later(move || {
            let bar = BAR.lock().get_or_insert_with(ProgressBar::no_length).clone();
            let template = match (progress.done, progress.total) {
                (0, 0) => "{elapsed:>4} {msg}",
                (_, 0) => "{elapsed:>4} {msg} {human_pos}",
                _ => "{elapsed:>4} {msg} {wide_bar} {human_pos}/{human_len}",
            };
            bar.set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()));
            bar.set_message(progress.step.to_string());
            bar.update(|state| {
                state.set_len(progress.total as u64);
                state.set_pos(progress.done as u64);
            });
        });
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        writer::later(|| {
            if let Some(bar) = BAR.lock().take() {
                bar.finish_and_clear();
            }
        });
    }
}

/// Writes to the terminal without tearing the bar.
pub(super) fn around<T>(write: impl FnOnce() -> T) -> T {
    let bar = BAR.lock().clone();
    match bar {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}
