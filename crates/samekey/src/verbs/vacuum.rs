use samekey_core::Result;
use samekey_delta::Vacuumed;

use crate::Vacuum;

/// Compacts a table, and erases the data that no version within the retention period needs.
///
/// It waits for running loads and exports, and never forgets a remembered delete.
pub fn vacuum(options: &Vacuum) -> Result<Vacuumed> {
    samekey_delta::vacuum(&options.table, options.retain, options.dry_run)
}
