//! How far a small file may grow as it is read.

use std::io::Read;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Anything may grow to this.
const ALWAYS_ALLOWED: u64 = 128 << 20;
const MOST_GROWTH: u64 = 500;

/// Why `size` bytes may not be read as `grown`, if they may not.
pub(crate) fn growth_fault(size: u64, grown: u64) -> Option<String> {
    let cause = || {
        format!(
            "unpacks to over 128 MiB and {MOST_GROWTH} times its size, which is the limit; give its data uncompressed"
        )
    };
    (grown > ALWAYS_ALLOWED && grown / MOST_GROWTH > size).then(cause)
}

/// A decompressed stream that fails once it has grown too far.
pub(crate) struct Unpacked<'a, R> {
    pub source: R,
    /// The compressed bytes read so far.
    pub size: &'a AtomicU64,
    pub grown: u64,
}

impl<R: Read> Read for Unpacked<'_, R> {
    fn read(&mut self, into: &mut [u8]) -> std::io::Result<usize> {
        let bytes = self.source.read(into)?;
        self.grown += bytes as u64;
        growth_fault(self.size.load(Relaxed), self.grown)
            .map_or(Ok(bytes), |cause| Err(std::io::Error::other(format!("it {cause}"))))
    }
}
