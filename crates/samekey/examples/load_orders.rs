//! Loads the example orders from Rust: `cargo run --example load_orders -- examples/orders.csv lake/orders`.

use std::path::PathBuf;
use std::process::ExitCode;

use samekey::{Load, Status};

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let mut paths = std::env::args_os().skip(1).map(PathBuf::from);
    let (data, into) = paths.next().zip(paths.next()).ok_or("give the orders file and the table's folder")?;
    let report = samekey::load(&Load {
        data: vec![data],
        into,
        key: vec!["order_id".into()],
        version_by: vec!["updated_at".into()],
        ..Load::default()
    })?;
    if report.status == Status::Refused {
        report.findings.iter().for_each(|finding| eprintln!("{}\ntry: {}", finding.message, finding.suggestion));
        return Ok(ExitCode::FAILURE);
    }
    println!("{report}");
    Ok(ExitCode::SUCCESS)
}
