//! The `samekey` command: flags in, words and an exit code out. All else is in the library.

mod bar;
mod keys;
mod output;
mod story;

use std::process::ExitCode;

use bar::Bar;
use clap::{CommandFactory, Parser, Subcommand};
use output::Printer;
use samekey::{Check, Dedupe, Delete, Discover, Export, Load, Log, Rekey, Resolve, Run, Sql, Undo, Vacuum};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Load data by its key, so that no record is lost or doubled.
#[derive(Parser)]
#[command(name = "samekey", version, max_term_width = 110)]
#[command(after_help = "Exit codes: 0 done; 1 the data breaks a rule, and nothing was written; 2 any other trouble.")]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
    /// Print the report as one JSON object
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Verb {
    /// Find and rank the keys of some tables, and the references between them
    Discover(Discover),
    /// Prove a key, further unique columns and references
    Check(Check),
    /// Load files or tables into a Delta table or a database by key, all or nothing
    Load(Box<Load>),
    /// Delete the keys that some data lists
    Delete(Box<Delete>),
    /// Apply notices that keys have changed, or that two are of one thing
    Rekey(Rekey),
    /// Find the records that are one entity, and give each entity an id that lasts
    Resolve(Box<Resolve>),
    /// Keep one whole row for each key: in a clean file, or in the table itself
    Dedupe(Dedupe),
    /// Load every table of a contract, parents first
    Run {
        #[command(flatten)]
        options: Run,
        /// Print the JSON Schema of a contract, and load nothing
        #[arg(long)]
        schema: bool,
    },
    /// Write a table's rows out
    Export(Export),
    /// List a table's loads, or tell one record's story
    Log(Log),
    /// Take back the last load, as a new commit
    Undo(Undo),
    /// Print the SQL that loads, tests and repairs a table by its key, for use elsewhere
    Sql(Sql),
    /// Compact a table, and erase its old data
    Vacuum(Vacuum),
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// The allocator asks for huge pages, which speed up a long run but are a quarter of a short one's time to clear.
#[cfg(target_os = "linux")]
fn put_off_huge_pages() {
    use rustix::thread::{disable_transparent_huge_pages, transparent_huge_pages_are_disabled};
    if transparent_huge_pages_are_disabled() == Ok(false) && disable_transparent_huge_pages(true).is_ok() {
        drop(std::thread::Builder::new().spawn(|| {
            std::thread::sleep(std::time::Duration::from_millis(25));
            disable_transparent_huge_pages(false)
        }));
    }
}

fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    put_off_huge_pages();
    let words = std::env::args_os()
        .map(|word| word.to_str().map_or(word.clone(), |word| samekey::without_secrets(word).into()));
    let cli = match Cli::try_parse_from(words) {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() && std::env::args_os().any(|word| word == "--json") => {
            return Printer { json: true }.error(error.to_string().trim().trim_start_matches("error: "));
        }
        Err(error) => error.exit(),
    };
    let printer = Printer { json: cli.json };
    // Decoders may panic on a damaged file, which the library reports as an error of its own.
    std::panic::set_hook(Box::new(|_| ()));
    std::panic::catch_unwind(|| run(&cli.verb, printer)).unwrap_or_else(|panic| {
        let cause =
            panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
        printer.error(&format!("internal error, please report it: {}", cause.unwrap_or("a panic")))
    })
}

fn run(verb: &Verb, printer: Printer) -> ExitCode {
    let ended = match verb {
        Verb::Discover(options) => samekey::discover(options).map(|found| printer.discovered(&found, options)),
        // In words, sums are shown only for a broken key.
        Verb::Check(options) => samekey::check(&Check { skip_sums: !printer.json, ..options.clone() })
            .map(|checked| printer.checked(&checked)),
        Verb::Dedupe(options) => samekey::dedupe(options).map(|report| printer.deduped(&report, options)),
        Verb::Run { schema: true, .. } => Ok(printer.text(&format!("{:#}", samekey::contract_schema()))),
        Verb::Run { options, .. } => {
            let ran = samekey::run_with_progress(options, &Bar::new());
            ran.map(|ran| printer.ran(&ran, options.dry_run))
        }
        Verb::Load(options) => {
            let report = samekey::load_with_progress(options, &Bar::new());
            report.map(|report| printer.report(&report, &options.into, options.rejects.as_deref(), options.dry_run))
        }
        Verb::Delete(options) => {
            let report = samekey::delete_with_progress(options, &Bar::new());
            report.map(|report| printer.report(&report, &options.from, options.rejects.as_deref(), options.dry_run))
        }
        Verb::Rekey(options) => samekey::rekey(options).map(|report| printer.rekeyed(&report, options)),
        Verb::Resolve(options) => samekey::resolve(options).map(|done| printer.resolved(&done, options)),
        Verb::Sql(options) => samekey::sql(options).map(|script| printer.script(&script)),
        Verb::Log(options) => samekey::log(options).map(|told| printer.told(&told)),
        Verb::Undo(options) => samekey::undo(options).map(|done| printer.undone(&done, options)),
        Verb::Export(options) => {
            let out = options.out.as_deref().filter(|out| out.as_os_str() != "-");
            if printer.json && out.is_none() && !options.dry_run {
                return printer
                    .error("--json prints a report, so the rows need --out FILE; for rows as JSON use --format json");
            }
            samekey::export(options).map(|done| printer.exported(&done, out, options.dry_run))
        }
        Verb::Vacuum(options) => {
            samekey::vacuum(options).map(|done| printer.vacuumed(&done, &options.table, options.dry_run))
        }
        Verb::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "samekey", &mut script);
            Ok(printer.text(String::from_utf8_lossy(&script).trim_end()))
        }
    };
    ended.unwrap_or_else(|error| match error {
        // The reader of a pipe, such as `head`, has all that it wants.
        samekey::Error::Io { source, .. } if source.kind() == std::io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        error => printer.error(&error.to_string()),
    })
}
