//! The parquet crate says that float columns sort in IEEE total order, a recent addition to the format, and has no
//! setting for it. Polars 1 and deltalake 1.1 cannot parse such a footer. Our floats have no statistics to order,
//! so the footer is mended on its way out to name the old order.

use std::io::{Result, Write};

/// A column's order in Thrift's compact form: the union's field 1 or 2, holding an empty struct.
const BY_TYPE: [u8; 3] = [0x1C, 0, 0];
const IEEE_TOTAL: [u8; 3] = [0x2C, 0, 0];
/// What follows the orders, which are the footer's last field: its stop byte, its length and `PAR1`.
const TRAILER: usize = 9;

pub(super) struct Finishing<W> {
    out: W,
    tail: Option<Vec<u8>>,
}

impl<W: Write> Finishing<W> {
    pub fn new(out: W) -> Self {
        Self { out, tail: None }
    }

    /// Keeps back all that is written from now on.
    pub fn hold_footer(&mut self) {
        self.tail = Some(Vec::new());
    }

    pub fn finish(&mut self, leaves: usize) -> Result<()> {
        let mut tail = self.tail.take().unwrap_or_default();
        let start = tail.len().saturating_sub(TRAILER + 3 * leaves);
        if let Some((orders, _)) = tail.get_mut(start..start + 3 * leaves).map(<[u8]>::as_chunks_mut)
            && orders.iter().all(|order| [BY_TYPE, IEEE_TOTAL].contains(order))
        {
            orders.fill(BY_TYPE);
        }
        self.out.write_all(&tail)?;
        self.out.flush()
    }
}

impl<W: Write> Write for Finishing<W> {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        self.tail.as_mut().map_or_else(|| self.out.write(bytes), |tail| tail.write(bytes))
    }

    fn flush(&mut self) -> Result<()> {
        self.out.flush()
    }
}
