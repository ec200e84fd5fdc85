//! Reports that are stored in `TaskRun` because their tasks cannot be updated yet.
//!
//! Such a run stays leased, so that no worker starts it again, but it holds no mutex and does not
//! count towards a limit. Its worker is done with it, and a server applies the report later.

use taskbell_core::limits::DATA_EXCERPT_CHARS;
use taskbell_core::rules::Report;

use super::Source;
use crate::db::Db;
use crate::db::batch::Table;
use crate::db::value::{Json, cells};
use crate::store::Result;
use crate::store::runs::committed::Committed;
use crate::store::runs::{RunStore, renew};
use crate::store::tables::task_run::RUN_KEY;
use crate::store::tables::{TASK_ID, task_run};

const STORED_REPORTS: Table =
    Table { name: "TaskRun", key: RUN_KEY, values: &["report", "line", "lockOwner"] };

impl RunStore {
    /// Stores the reports. Returns the fencing tokens of those that it could not store, because the
    /// run is locked or the lease is lost.
    pub async fn store_reports(&self, reports: &[Report]) -> Result<Vec<u64>> {
        self.db
            .with_connection(async |db| {
                db.begin().await?;
                let locked =
                    renew::lock_leases(db, reports.iter().map(|report| &report.lease)).await?;
                let (held, others): (Vec<_>, Vec<_>) =
                    reports.iter().partition(|report| locked.contains_key(&report.lease.token));
                store_reports(db, held).await?;
                db.commit().await?;
                Ok(others.into_iter().map(|report| report.lease.token).collect())
            })
            .await
    }

    /// Applies the stored reports of these tasks, skipping any whose rows are locked.
    #[cfg(feature = "scheduler")]
    pub(crate) async fn finish_stored(&self, task_ids: &[String]) -> Result<Committed> {
        self.db
            .with_connection(async |db| {
                let sql = format!(
                    "SELECT r.report, SUBSTR(t.dataMap, 1, {DATA_EXCERPT_CHARS}), r.output FROM \
                     {} {} WHERE r.report IS NOT NULL",
                    task_run::of_batch(db, &[TASK_ID]),
                    task_run::with_tasks(db),
                );
                let mut reports = Vec::new();
                for mut row in
                    db.select_batch(sql, task_ids.iter().map(|id| cells![id]).collect()).await?
                {
                    let mut report: Report = row.json()?;
                    // The report for an expired lease has no data or output, so take them from the
                    // rows.
                    report.data = report.data.or(row.optional_text()?);
                    report.output = report.output.or(row.optional_text()?);
                    reports.push(report);
                }
                if reports.is_empty() {
                    return Ok(Committed::default());
                }
                Ok(self.finish_reports(db, &reports, Source::Stored).await?.committed)
            })
            .await
    }
}

/// Writes each report to its run's row, which the caller has locked.
pub(crate) async fn store_reports(db: &mut Db<'_>, reports: Vec<&Report>) -> Result<()> {
    let rows = reports.into_iter().map(|report| {
        let run = &report.lease.run;
        cells![run.task_id, run.shard, Json(report.clone().truncated()), "", None::<String>]
    });
    db.update_rows(&STORED_REPORTS, rows.collect()).await?;
    Ok(())
}
