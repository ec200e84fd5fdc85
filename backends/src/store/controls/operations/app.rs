//! Actions on a whole app: holds, drains, limits, calendars, rollouts and verdicts.

use serde_json::json;
use taskbell_core::control::Control;
use taskbell_core::control::limit::Limit;
use taskbell_core::name::Name;
use taskbell_core::operation::{CALENDAR, Effect, LimitChange, Operation, Precondition};
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::task::Invalid;
use taskbell_core::worker::WorkerRecord;

use crate::db::Db;
use crate::db::engine::Locking;
use crate::store::Result;
use crate::store::controls::rollouts;
use crate::store::tables::task::calendars;
use crate::store::tables::{task_audit, task_control, task_worker};

pub(crate) async fn operate_on_app(
    db: &mut Db<'_>,
    actor: &str,
    operation: &Operation,
    seen: &Precondition,
    snapshot: &Snapshot,
) -> Result<Effect> {
    let mut detail = json!(operation);
    let effect = match (operation, operation.control()) {
        (Operation::SetLimit { task_type, change }, _) => {
            let control = |limit| Control::Limit { task_type: task_type.clone(), limit };
            // The lock keeps two changes of different limits from undoing each other.
            let old =
                match task_control::control(db, &control(Limit::default()), Locking::Wait).await? {
                    Some(Control::Limit { limit, .. }) => limit,
                    _ => Limit::default(),
                };
            let limit = change.applied_to(old);
            let change = LimitChange::to(limit);
            detail = json!(Operation::SetLimit { task_type: task_type.clone(), change });
            let wanted = (!limit.is_empty()).then(|| json!(control(limit)));
            task_control::replace(db, control(limit).key(), wanted, seen, snapshot.at).await?
        }
        (Operation::SetCalendar { name, calendar }, _) => {
            if task_control::calendar(db, name).await?.is_some() != calendar.is_some() {
                calendars::recheck_calendar_users(db, name).await?;
            }
            let wanted = calendar.as_ref().map(|calendar| json!(calendar));
            task_control::replace(db, (CALENDAR, name.as_str()), wanted, seen, snapshot.at).await?
        }
        (Operation::RollOut { rollout }, _) => {
            rollouts::roll_out(db, rollout, seen, snapshot).await?
        }
        (_, Some((control, is_set))) => {
            if is_set && !snapshot.controls.0.contains(&control) {
                refuse_unknown_subject(db, operation, snapshot).await?;
            }
            let wanted = is_set.then(|| json!(control));
            task_control::replace(db, control.key(), wanted, seen, snapshot.at).await?
        }
        (_, None) => Effect::Unchanged,
    };
    if effect == Effect::Changed {
        if let Operation::SetVerdict { version, verdict: Some(_) } = operation {
            rollouts::end_rollouts_of(db, version, snapshot).await?;
        }
        task_audit::add(db, actor, None, detail, snapshot.at).await?;
    }
    Ok(effect)
}

/// Rejects an unknown worker, host or version, which is probably a typo.
async fn refuse_unknown_subject(
    db: &mut Db<'_>,
    operation: &Operation,
    snapshot: &Snapshot,
) -> Result<()> {
    let (is_known, error) = match operation {
        Operation::SetWorker { worker, .. } => {
            let has_id = |record: &WorkerRecord| record.registration.id == *worker;
            let error = Invalid::new("worker", format!("none has the id {worker:?}"));
            (task_worker::all(db).await?.iter().any(has_id), error)
        }
        Operation::SetHost { host, .. } => {
            let is_on_host = |record: &WorkerRecord| Name::fold(&record.registration.host) == *host;
            let error = Invalid::new("host", format!("no worker is on `{host}`"));
            (task_worker::all(db).await?.iter().any(is_on_host), error)
        }
        Operation::SetVerdict { version, .. } => {
            let cause = format!("no worker, rollout or task has `{version}`");
            (rollouts::knows_version(db, version, snapshot).await?, Invalid::new("version", cause))
        }
        _ => return Ok(()),
    };
    if is_known { Ok(()) } else { Err(error.into()) }
}
