//! `taskbell cron next`: prints an expression's next fire times.

use anyhow::{anyhow, bail};
use jiff::Timestamp;
use taskbell_core::schedule::cron::weekday_note;
use taskbell_core::schedule::recurrence::Recurrence;
use taskbell_core::time;
use taskbell_core::time::zone;

use super::print;
use super::terminal::eprint_line;

const MAX_TIMES: i64 = 100_000;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the next times at which an expression fires
    Next(Next),
}

#[derive(clap::Args)]
struct Next {
    /// In quotes: 5 fields (Unix), 6 or 7 (Quartz), or a shorthand such as @daily or @every 90s
    #[arg(value_name = "EXPR")]
    expression: String,
    /// The extra arguments that result when the expression is not quoted
    #[arg(hide = true)]
    unquoted: Vec<String>,
    /// The time zone: an IANA name such as Asia/Shanghai, or an offset such as GMT+8
    #[arg(long, alias = "time-zone", default_value = "GMT", allow_hyphen_values = true)]
    zone: String,
    /// Start after this time instead of now. A time without an offset is read in --zone
    #[arg(long, value_name = "RFC3339")]
    after: Option<String>,
    /// How many fire times to show
    #[arg(long, value_name = "N", default_value_t = 5)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=MAX_TIMES))]
    count: u32,
    /// Print a JSON array of UTC instants
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { command: Command::Next(args) }: Args) -> anyhow::Result<()> {
    if !args.unquoted.is_empty() {
        bail!("put the expression in quotes, as in: taskbell cron next '0 3 * * *'");
    }
    let zone = zone::parse(&args.zone).map_err(|cause| anyhow!("--zone: {cause}"))?;
    let cron = Recurrence::parse(&args.expression, zone.clone()).map_err(anyhow::Error::msg)?;
    let after = match &args.after {
        Some(text) => time::parse(text, &zone).map_err(|cause| anyhow!("--after: {cause}"))?,
        None => Timestamp::now(),
    };

    if let Some(note) = weekday_note(&args.expression) {
        eprint_line(&format!("note: {note}"));
    }
    let times = cron.upcoming(after, after);
    let times: Vec<_> = times.take(args.count as usize).collect();
    if times.len() < args.count as usize {
        eprint_line(&format!("note: it never fires after {:.0}", times.last().unwrap_or(&after)));
    }
    if args.json {
        return print(&serde_json::to_string(&times)?);
    }
    times.iter().try_for_each(|time| {
        let local = time.to_zoned_datetime(zone.clone());
        print(&format!("{}  {time}", local.strftime("%a %Y-%m-%d %H:%M:%S %:z")))
    })
}
