//! Orders for a whole app: holds, drains, limits, calendars, rollouts and verdicts.

use serde_json::json;
use taskbell_core::name::Name;
use taskbell_core::operation::{CALENDAR, Effect, Operation, Seen};
use taskbell_core::scene::Scene;
use taskbell_core::task::Invalid;
use taskbell_core::worker::WorkerRecord;

use crate::store::Result;
use crate::store::session::Db;

impl Db<'_> {
    pub(super) async fn operate_on_app(
        &mut self,
        actor: &str,
        operation: &Operation,
        seen: &Seen,
        scene: &Scene,
    ) -> Result<Effect> {
        let effect = match (operation, operation.control()) {
            (Operation::SetCalendar { name, calendar }, _) => {
                if self.calendar(name).await?.is_some() != calendar.is_some() {
                    self.recheck_calendar_users(name).await?;
                }
                let wanted = calendar.as_ref().map(|it| json!(it));
                self.replace((CALENDAR, name.as_str()), wanted, seen, scene.at).await?
            }
            (Operation::RollOut { rollout }, _) => self.roll_out(rollout, seen, scene).await?,
            (_, Some((control, is_set))) => {
                if is_set && !scene.controls.0.contains(&control) {
                    self.refuse_unknown_subject(operation, scene).await?;
                }
                let wanted = is_set.then(|| json!(control));
                self.replace(control.key(), wanted, seen, scene.at).await?
            }
            (_, None) => Effect::Unchanged,
        };
        if effect == Effect::Changed {
            if let Operation::SetVerdict { version, verdict: Some(_) } = operation {
                self.end_rollouts_of(version, scene).await?;
            }
            self.audit(actor, None, json!(operation), scene.at).await?;
        }
        Ok(effect)
    }

    /// A name that nothing has is more likely a typo.
    async fn refuse_unknown_subject(&mut self, operation: &Operation, scene: &Scene) -> Result<()> {
        let (is_known, fault) = match operation {
            Operation::SetWorker { worker, .. } => {
                let is_it = |it: &WorkerRecord| it.registration.id == *worker;
                let fault = Invalid::new("worker", format!("none has the id {worker:?}"));
                (self.workers().await?.iter().any(is_it), fault)
            }
            Operation::SetHost { host, .. } => {
                let is_on_it = |it: &WorkerRecord| Name::fold(&it.registration.host) == *host;
                let fault = Invalid::new("host", format!("no worker is on `{host}`"));
                (self.workers().await?.iter().any(is_on_it), fault)
            }
            Operation::SetVerdict { version, .. } => {
                let cause = format!("no worker, rollout or task has `{version}`");
                (self.knows_version(version, scene).await?, Invalid::new("version", cause))
            }
            _ => return Ok(()),
        };
        if is_known { Ok(()) } else { Err(fault.into()) }
    }
}
