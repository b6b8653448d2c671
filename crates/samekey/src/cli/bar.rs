//! A progress bar on standard error, if that is a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

pub struct Bar(ProgressBar);

impl Bar {
    pub fn new() -> Self {
        Self(ProgressBar::no_length())
    }
}

impl samekey::Progress for Bar {
    fn stage(&self, name: &'static str, bytes: Option<u64>) {
        if self.0.is_hidden() {
            return;
        }
        let template = if bytes.is_some() {
            "{spinner} {msg} {wide_bar} {bytes} of {total_bytes}"
        } else {
            "{spinner} {msg} {elapsed}"
        };
        self.0.set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner()));
        self.0.update(|state| {
            state.set_pos(0);
            state.set_len(bytes.unwrap_or(0));
        });
        self.0.set_message(name);
        self.0.enable_steady_tick(Duration::from_millis(100));
    }

    fn advance(&self, bytes: u64) {
        self.0.inc(bytes);
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
