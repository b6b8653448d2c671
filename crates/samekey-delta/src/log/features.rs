//! What a table's protocol and metadata demand of us, and what a load changes in them.

use arrow::datatypes::{DataType, Fields};
use delta_kernel::engine::arrow_conversion::TryFromArrow;
use delta_kernel::table_features::{ColumnMappingMode, Operation, TableFeature};
use itertools::Itertools;
use samekey_core::Result;
use samekey_core::values::{holds_type, naive};
use serde_json::{Value, json};

use super::{Action, Log, failed, now};

const NAIVE_TIMES: &str = "timestampNtz";
const VECTORS: &str = "deletionVectors";
const VECTORS_ON: &str = "delta.enableDeletionVectors";

/// Writer features that ask nothing of us while they are unused, or that we honour.
const HONOURED: [&str; 13] = [
    "appendOnly",
    "invariants",
    "checkConstraints",
    "changeDataFeed",
    "generatedColumns",
    "columnMapping",
    "identityColumns",
    "domainMetadata",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "typeWidening",
    NAIVE_TIMES,
    VECTORS,
];

/// What a table is to be after a load.
pub(crate) struct Definition<'a> {
    pub fields: &'a Fields,
    pub partition_by: &'a [String],
    pub deletion_vectors: bool,
}

impl Log {
    pub fn check_readable(&self) -> Result<()> {
        let table = self.snapshot.table_configuration();
        if table.column_mapping_mode() != ColumnMappingMode::None {
            return Err(
                self.unsupported("uses column mapping, which samekey cannot read; copy it to Parquet first".into())
            );
        }
        table.ensure_operation_supported(Operation::Scan).map_err(failed(&self.root))
    }

    pub fn check_writable(&self) -> Result<()> {
        let (table, properties) = (self.snapshot.table_configuration(), self.snapshot.table_properties());
        let schema = table.metadata().schema_string();
        let protocol = json!(table.protocol());
        let mut listed = features(&protocol, "writerFeatures").into_iter();
        let obstacle = [
            (self.switch("enableChangeDataFeed") == Some(true), "a change data feed"),
            (!properties.check_constraints.is_empty(), "check constraints"),
            (schema.contains("\"delta.invariants\""), "column invariants"),
            (schema.contains("\"delta.generationExpression\""), "generated columns"),
            (schema.contains("\"delta.identity."), "identity columns"),
            (schema.contains("\"__CHAR_VARCHAR_TYPE_STRING\""), "text columns of limited length"),
            (schema.contains("ype\":\"variant\""), "variant columns"),
            (table.protocol().min_writer_version() > 7, "a newer Delta protocol"),
        ];
        let obstacle = obstacle.into_iter().find(|(is_used, _)| *is_used).map(|(_, what)| what.to_owned());
        // The variant feature binds only a table that has such a column.
        let is_honoured = |name: &str| HONOURED.contains(&name) || name.starts_with("variantType");
        match obstacle.or_else(|| listed.find(|name| !is_honoured(name)).map(|name| format!("the feature {name}"))) {
            Some(what) => {
                Err(self.unsupported(format!("has {what}, which samekey cannot keep up; load into a new table")))
            }
            None => Ok(()),
        }
    }

    pub fn has_naive_times(&self) -> bool {
        self.snapshot.table_configuration().is_feature_supported(&TableFeature::TimestampWithoutTimezone)
    }

    pub fn supports_vectors(&self) -> bool {
        self.snapshot.table_configuration().is_feature_supported(&TableFeature::DeletionVectors)
    }

    pub fn uses_vectors(&self) -> bool {
        self.supports_vectors() && self.switch("enableDeletionVectors") == Some(true)
    }
}

fn features(protocol: &Value, list: &str) -> Vec<String> {
    protocol[list].as_array().into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect()
}

impl Definition<'_> {
    /// The protocol and metadata actions that turn `log`'s table into this one.
    pub fn actions(&self, log: Option<&Log>) -> Result<Vec<Action>> {
        let table = log.map(|log| log.snapshot.table_configuration());
        let (old_protocol, old_metadata) =
            table.map(|table| (json!(table.protocol()), json!(table.metadata()))).unzip();
        let protocol = self.protocol(old_protocol.clone());
        let mut metadata = old_metadata.clone().unwrap_or_else(|| {
            json!({
                "id": uuid::Uuid::new_v4().to_string(),
                "format": {"provider": "parquet", "options": {}},
                "partitionColumns": self.partition_by,
                "createdTime": now(),
                "configuration": {},
            })
        });
        let declared = log.map(Log::declared_fields).transpose()?.unwrap_or_default();
        if let Some(schema) = self.schema(&metadata, &declared)? {
            metadata["schemaString"] = schema.into();
        }
        if self.deletion_vectors {
            metadata["configuration"][VECTORS_ON] = "true".into();
        }
        let protocol = (old_protocol.as_ref() != Some(&protocol)).then_some(Action::Protocol(protocol));
        let metadata = (old_metadata.as_ref() != Some(&metadata)).then_some(Action::MetaData(metadata));
        Ok(protocol.into_iter().chain(metadata).collect())
    }

    /// The old protocol, or the least that has the features needed.
    fn protocol(&self, old: Option<Value>) -> Value {
        let old = old.unwrap_or_else(|| json!({"minReaderVersion": 1, "minWriterVersion": 2}));
        let has_naive_times = self.fields.iter().any(|field| holds_type(field.data_type(), &naive()));
        let needed = [has_naive_times.then_some(NAIVE_TIMES), self.deletion_vectors.then_some(VECTORS)];
        let (reader, mut writer) = (features(&old, "readerFeatures"), features(&old, "writerFeatures"));
        let missing =
            needed.into_iter().flatten().map(str::to_owned).filter(|name| !reader.contains(name)).collect_vec();
        if missing.is_empty() {
            return old;
        }
        // The features that an older writer version implies are the first of those that we honour.
        let implied = [0, 0, 2, 3, 5, 6, 7].get(old["minWriterVersion"].as_u64().unwrap_or(0) as usize).copied();
        writer.extend(
            HONOURED[..implied.unwrap_or(0)].iter().filter(|name| **name != "columnMapping").map(|&name| name.into()),
        );
        json!({
            "minReaderVersion": 3,
            "minWriterVersion": 7,
            "readerFeatures": ([reader, missing.clone()].concat()),
            "writerFeatures": ([writer, missing].concat()),
        })
    }

    /// The new schema, if it differs. A column keeps its comment and whatever else other tools said of it.
    fn schema(&self, metadata: &Value, declared: &Fields) -> Result<Option<String>> {
        let old: Value = metadata["schemaString"].as_str().and_then(|text| text.parse().ok()).unwrap_or_default();
        let mut columns = old["fields"].as_array().cloned().unwrap_or_default();
        let spelled =
            |data_type: &DataType| delta_kernel::schema::DataType::try_from_arrow(data_type).map(|found| json!(found));
        let mut differs = false;
        for (at, field) in self.fields.iter().enumerate() {
            match declared.get(at).zip(columns.get_mut(at)) {
                Some((old, _)) if samekey_core::values::storable(old.data_type()) == *field.data_type() => continue,
                Some((_, column)) => column["type"] = spelled(field.data_type())?,
                None => columns.push(json!({"name": field.name(), "type": spelled(field.data_type())?, "nullable": true, "metadata": {}})),
            }
            differs = true;
        }
        Ok(differs.then(|| json!({"type": "struct", "fields": columns}).to_string()))
    }
}
