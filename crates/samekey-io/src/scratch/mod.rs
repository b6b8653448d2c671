//! Scratch space: memory while the budget lasts, then a temporary file.

mod spill;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Schema;
use samekey_core::Result;
use samekey_core::rows::{Held, Spool};

/// A [`Spool`] for a process that may use so much memory in all.
pub struct Scratch {
    memory: usize,
    held: Arc<AtomicUsize>,
    file: spill::SpillFile,
}

impl Scratch {
    /// Batches get two fifths of `memory`, and a stage's own work a quarter. The rest is for threads' buffers.
    pub fn new(memory: usize) -> Self {
        Self { memory, held: Arc::default(), file: spill::SpillFile::default() }
    }
}

impl Spool for Scratch {
    fn hold_pieces(&self, batch: RecordBatch, lengths: &[usize]) -> Result<Vec<Arc<dyn Held>>> {
        let bytes = batch.get_array_memory_size();
        let fits = self.held.fetch_add(bytes, Relaxed) + bytes <= self.memory / 5 * 2;
        let whole = Arc::new(InMemory { batch, bytes, held: self.held.clone() });
        if !fits {
            return self.file.write(&whole.batch, lengths);
        }
        Ok(spill::spans(lengths).map(|span| Arc::new(Piece { whole: whole.clone(), span }) as _).collect())
    }

    fn working_bytes(&self) -> usize {
        self.memory / 4
    }
}

struct InMemory {
    batch: RecordBatch,
    bytes: usize,
    held: Arc<AtomicUsize>,
}

impl Drop for InMemory {
    fn drop(&mut self) {
        self.held.fetch_sub(self.bytes, Relaxed);
    }
}

struct Piece {
    whole: Arc<InMemory>,
    span: std::ops::Range<usize>,
}

impl Held for Piece {
    fn schema(&self) -> &Schema {
        self.whole.batch.schema_ref()
    }

    fn rows(&self) -> usize {
        self.span.len()
    }

    fn bytes(&self) -> usize {
        self.whole.bytes * self.span.len() / self.whole.batch.num_rows().max(1)
    }

    fn column(&self, at: usize) -> Result<ArrayRef> {
        Ok(self.whole.batch.column(at).slice(self.span.start, self.span.len()))
    }
}
