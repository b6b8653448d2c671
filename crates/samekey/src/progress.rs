//! Telling a caller how far a verb has come.

/// Hears of a verb's progress, from any thread. `()` ignores it.
pub trait Progress: Sync {
    /// A stage begins. `bytes` is how much it will read, if that is known.
    fn stage(&self, _name: &'static str, _bytes: Option<u64>) {}

    /// It has read so many more bytes.
    fn advance(&self, _bytes: u64) {}
}

impl Progress for () {}
