//! Waits for a task to end, and prints its result.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use crate::cli::api_client::{ApiClient, read};
use crate::cli::exit::Exit;
use crate::cli::terminal;
use crate::paths::{task_path, with_query};
use crate::web::api::dto::{ResultState, ResultView};

/// Well within the timeouts of this client and of most proxies.
const WAIT_PER_REQUEST: Duration = Duration::from_secs(25);

pub async fn wait(client: &ApiClient, id: &str, timeout: Duration) -> Result<()> {
    let started = Instant::now();
    let answer = loop {
        let left = timeout.saturating_sub(started.elapsed());
        let wait = format!("{}ms", left.min(WAIT_PER_REQUEST).as_millis());
        let answer = client.get(&with_query(&task_path(id, "/result"), [("wait", wait)])).await?;
        if left <= WAIT_PER_REQUEST || read::<ResultView>(&answer)?.state != ResultState::Pending {
            break answer;
        }
    };
    let view = client.show(&answer, |view: &ResultView| match view.state {
        ResultState::Succeeded => terminal::json(&view.result),
        _ => Ok(()),
    })?;
    match view.state {
        ResultState::Succeeded => Ok(()),
        ResultState::Failed => {
            let error = view.error.as_deref().unwrap_or("the history has no error");
            bail!(Exit::TaskFailed.because(format!("{id} has failed: {error}")))
        }
        ResultState::Pending => {
            bail!(
                Exit::TimedOut.because(format!("{id} has not ended in time, and was not stopped"))
            )
        }
    }
}
