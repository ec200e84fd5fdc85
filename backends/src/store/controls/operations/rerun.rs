//! Asks for reruns. It reads and writes for all its tasks at once, since a bulk action has many.

use jiff::Timestamp;
use taskbell_core::run::history::Entry;
use taskbell_core::run::request::{ManualRounds, Request};
use taskbell_core::task::{Invalid, TaskRow};
use taskbell_core::time::Moment;

use super::extra_rounds::in_progress;
use crate::db::Db;
use crate::store::tables::task_history::{given_data, past_rounds};
use crate::store::tables::task_request;
use crate::store::{Result, StoreError};

/// `round` is by default each task's last. Returns each task's result, in order.
pub(crate) async fn rerun(
    db: &mut Db<'_>,
    tasks: &[&TaskRow],
    round: Option<u32>,
    from_start: bool,
    at: Moment,
) -> Result<Vec<Result<(), Invalid>>> {
    let last = |task: &TaskRow| u32::try_from(task.progress.round - 1).unwrap_or_default();
    let rounds = Vec::from_iter(tasks.iter().map(|task| (*task, round.unwrap_or(last(task)))));
    let mut past = past_rounds::past_rounds(db, &rounds).await?;
    let mut requests = Vec::new();
    let mut results = Vec::new();
    for (task, chosen) in rounds {
        let past = past.remove(&task.id);
        let has_failed = past.as_ref().is_some_and(|(_, endings)| Request::any_failed(endings));
        let open = task.progress.round;
        let means_open_round = round.map_or(!has_failed, |round| open == i64::from(round));
        if task.progress.open.is_some() && means_open_round {
            let cause = format!("{open} has not ended; if a run waits for a retry, use retry now");
            results.push(Err(Invalid::new("round", cause)));
            continue;
        }
        results.push(match request_for(db, task, chosen, past, at).await {
            Ok(mut request) => {
                request.checkpoints.retain(|_| !from_start);
                requests.push((task, request));
                Ok(())
            }
            Err(StoreError::Invalid(invalid)) => Err(invalid),
            Err(error) => return Err(error),
        });
    }
    task_request::add_all(db, &requests, None).await?;
    Ok(results)
}

async fn request_for(
    db: &mut Db<'_>,
    task: &TaskRow,
    round: u32,
    past: Option<(Timestamp, Vec<Entry>)>,
    at: Moment,
) -> Result<Request> {
    Request::check_status(task)?;
    let unknown =
        || Invalid::new("round", format!("{round} has not ended, or is not in the history"));
    let (scheduled_at, endings) =
        past.filter(|_| task.progress.round > round.into()).ok_or_else(unknown)?;
    let given = match Request::failed_manually(&endings) {
        Some(round_id) => given_data::given_data(db, &task.id, round_id).await?,
        None => None,
    };
    let request = Request::rerun(task, scheduled_at, &endings, given)?;
    let manual = match Request::needs_manual_rounds(task, round) {
        true => past_rounds::done_manually(db, task, round).await?,
        false => ManualRounds::default(),
    };
    request.reject_repeat(task, &in_progress(db, task, at).await?, &manual, at)?;
    Ok(request)
}
