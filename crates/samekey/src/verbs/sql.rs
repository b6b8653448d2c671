use samekey_core::rows::position;
use samekey_core::{Error, Result};
use samekey_sql::Script;

use crate::Sql;
use crate::batch::{Manner, with_dataset};
use crate::options::scratch;
use crate::stores::without_secrets;

/// Writes, for the columns of some data, the SQL that loads a table by its key, tests the key, and repairs it.
pub fn sql(options: &Sql) -> Result<Script> {
    let Sql { data, into, key, version_by, dialect, null, encoding, notation } = options;
    let [key, version_by] =
        [key, version_by].map(|names| names.iter().map(|name| name.trim().to_owned()).collect::<Vec<_>>());
    let dialect = dialect.ok_or_else(|| Error::usage("--dialect", "is needed, to say which system the SQL is for"))?;
    if key.is_empty() || into.trim().is_empty() {
        return Err(Error::usage("sql", "needs a --key, and a table's name in --into"));
    }
    let data = without_secrets(data);
    with_dataset(&data, &key, Manner::new(null, encoding, *notation), &scratch(None)?, |dataset| {
        let known: Vec<&str> = dataset.fields.iter().map(|field| field.name().as_str()).collect();
        let named = key.iter().map(|name| ("--key", name)).chain(version_by.iter().map(|name| ("--version-by", name)));
        match named.into_iter().find(|(_, name)| position(dataset.fields, name).is_none()) {
            Some((flag, name)) => Err(Error::unknown_column(flag, name, &data.display().to_string(), &known)),
            None => Script::new(dialect, into, dataset.fields, &key, &version_by),
        }
    })
}
