//! Compares what a case expects with the database and with what its handlers reported.

use std::fmt::Debug;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::case::Case;
use super::rows;
use crate::process::Process;
use crate::support::rig::Rig;
use crate::support::shell::Shell;

pub struct Observer<'a> {
    pub rig: &'a Rig,
    pub workers: [&'a Process; 2],
    /// A time before any case began.
    pub start: Timestamp,
}

impl Observer<'_> {
    /// The ids of the tasks that have had an attempt and have no open round.
    pub async fn ended_tasks(&self) -> Vec<String> {
        const ENDED: &str = "SELECT DISTINCT taskId FROM TaskHistory \
            WHERE taskId NOT IN (SELECT taskId FROM TaskRun) \
            AND taskId NOT IN (SELECT id FROM Task WHERE status = 1)";
        self.rig.sql(ENDED).await
    }

    pub async fn faults_of(&self, case: &Case) -> Vec<String> {
        let log = self.workers.map(Process::log).concat();
        let mut faults = self.faults_in_history(case).await;
        faults.extend(self.faults_in_queries(case).await);
        faults.extend(rows::faults_of(case, self.rig, self.start).await);
        faults.extend(faults_in_reports(case, &log));
        let lines = case.says.iter().map(|event| format!("{event} {}/0 attempt 1", case.id));
        faults.extend(lines.filter(|line| !log.contains(line)).map(|line| format!("no {line:?}")));
        if !faults.is_empty() {
            let history = self.rig.history(&case.id, "step, outcome, error").await;
            faults.push(format!("(its history begins {:?})", &history[..history.len().min(5)]));
        }
        faults
    }

    async fn faults_in_history(&self, case: &Case) -> Vec<String> {
        let history = async |columns| self.rig.history(&case.id, columns).await;
        let mut faults = Vec::new();
        if let Some(expected) = &case.outcomes {
            let rows = history("step, outcome").await;
            let outcomes = rows.iter().map(|row| row.trim_start_matches("NULL|").replace('|', " "));
            faults.extend(difference("outcomes", &outcomes.collect(), expected));
        }
        if let Some(expected) = &case.errors {
            faults.extend(difference("errors", &history("error").await, expected));
        }
        if let Some(expected) = case.log_lines {
            let log = Shell::on_database(self.rig).exits(0, "task log", &[&case.id]).await.stdout;
            let lines = log.lines().count();
            faults.extend((lines != expected).then(|| format!("the log has {lines} lines")));
        }
        for (column, parts) in [("error", &case.error_has), ("output", &case.output_has)] {
            for part in parts {
                let text = history(column).await.join("\n");
                faults.extend((!text.contains(part)).then(|| format!("no {part:?} in {text:?}")));
            }
        }
        faults
    }

    async fn faults_in_queries(&self, case: &Case) -> Vec<String> {
        let id = &case.id;
        let mut task = vec![format!("SELECT status, round FROM Task WHERE id = '{id}'")];
        let status = case.status.clone().unwrap_or(json!(3));
        task.extend((status != "deleted").then(|| format!("{status}|{}", case.round.unwrap_or(1))));
        let mut effects =
            vec![format!("SELECT attempt FROM Effect WHERE task = '{id}' ORDER BY 1")];
        effects.extend(case.effects.iter().map(u32::to_string));

        let mut faults = Vec::new();
        for check in [&task, &effects].into_iter().chain(&case.sql) {
            let (query, rows) = check.split_first().unwrap();
            faults.extend(difference(query, &self.rig.sql(query).await.as_slice(), &rows));
        }
        faults
    }
}

fn difference<T: Debug + PartialEq>(what: &str, found: &T, expected: &T) -> Option<String> {
    (found != expected).then(|| format!("{what}: {found:?}, not {expected:?}"))
}

/// Each action that expects something must have run, and have done that every time.
fn faults_in_reports(case: &Case, log: &str) -> Vec<String> {
    let mut faults = Vec::new();
    for (number, action) in case.reported_actions.iter().enumerate() {
        let prefix = format!("report {} {number} ", case.id);
        let reports = log.split_inclusive('\n').filter_map(|line| {
            serde_json::from_str::<Value>(line.split_once(&prefix)?.1.strip_suffix('\n')?).ok()
        });
        let reports: Vec<_> = reports.collect();
        if reports.is_empty() {
            faults.push(format!("{action} did not run"));
        }
        let wrong = reports.iter().filter(|report| !is_as_expected(report, action));
        faults.extend(wrong.map(|report| format!("{action} gave {report}")));
    }
    faults
}

fn is_as_expected(report: &Value, action: &Value) -> bool {
    let Some(kind) = action.get("raises") else {
        return report.get("returns") == action.get("returns");
    };
    let lower = |text: &Value| text.as_str().unwrap_or_default().to_lowercase();
    report.get("raises").is_some_and(|raised| raised == kind || kind == "any")
        && lower(&report["message"]).contains(&lower(&action["saying"]))
}
