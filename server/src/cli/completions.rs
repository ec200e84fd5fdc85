//! `taskbell completions`: prints a shell's completion script.

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, print};

#[derive(clap::Args)]
pub struct Args {
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    // Write to a buffer, because the generator panics on a write error such as a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "taskbell", &mut script);
    print(String::from_utf8(script)?.trim_end())
}
