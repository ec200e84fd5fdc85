//! Compares the database account's grants with those that a server and a worker need.

use taskbell_backends::store::admin::Access;
use taskbell_backends::store::admin::Privilege::{self, Delete, Insert, Lock, Select, Update};
use taskbell_backends::store::{Store, StoreError};

use super::grantee::{Grant, Grantee};
use super::result::{CheckResult, Status};
use crate::config::{AppConfig, Config};

type Grants = &'static [(&'static str, &'static [Privilege])];

const ALL: &[Privilege] = &[Select, Insert, Update, Delete];

/// A test checks that `SERVER` and `WORKER` match the first two lists in
/// docs/reference/operations.md.
const SERVER: Grants = &[
    ("Task", ALL),
    ("TaskRun", ALL),
    ("TaskHistory", &[Select, Insert, Delete]),
    ("TaskWorker", &[Select, Delete]),
    ("TaskLock", &[Select, Delete]),
    ("TaskControl", ALL),
    ("TaskRequest", ALL),
    ("TaskLink", ALL),
    ("TaskRound", ALL),
    ("TaskAudit", &[Select, Insert, Delete]),
    ("TaskStat", ALL),
    ("TaskMemo", &[Select, Insert, Update]),
    ("TaskExecutor", ALL),
    ("TaskLog", &[Select, Delete]),
    ("TaskSummary", &[Select, Insert, Delete]),
    ("TaskBulk", ALL),
    ("TaskBulkItem", ALL),
    ("TaskRate", &[Select, Update, Delete]),
    ("TaskSignal", ALL),
    ("TaskStep", &[Select, Insert, Delete]),
    ("TaskSetting", &[Select]),
];
const WORKER: Grants = &[
    ("Task", ALL),
    ("TaskRun", ALL),
    ("TaskHistory", &[Select, Insert]),
    ("TaskControl", &[Select, Update]),
    ("TaskRequest", &[Select]),
    ("TaskLink", &[Select, Update]),
    ("TaskRound", &[Select, Insert, Update]),
    ("TaskWorker", &[Select, Insert, Update]),
    ("TaskLock", ALL),
    ("TaskToken", &[Select, Insert, Delete]),
    ("TaskLog", &[Select, Insert, Delete]),
    ("TaskRate", &[Select, Insert, Update]),
    ("TaskSignal", &[Select, Insert, Delete]),
    ("TaskStep", &[Select, Insert]),
    ("TaskSetting", &[Select]),
];

/// What each needs besides on PostgreSQL, as in docs/guides/postgresql.md.
const POSTGRES_SERVER: Grants = &[("TaskHistory", &[Lock]), ("TaskAudit", &[Lock])];
const POSTGRES_WORKER: Grants = &[("TaskToken_id_seq", &[Update])];

/// The grants that a worker needs only to create and delete tasks.
const SCHEDULING: [Grant; 2] = [("Task", Insert), ("Task", Delete)];

/// Which of the needed grants the account has.
pub struct GrantReport {
    /// `None` for SQLite, which has no accounts.
    pub grantee: Option<Grantee>,
    answers: Vec<(Grant, Access)>,
}

struct MissingGrants {
    server: Vec<Grant>,
    worker: Vec<Grant>,
}

impl GrantReport {
    pub async fn take(store: &Store, url: &str) -> Result<Self, StoreError> {
        let mut report = Self { grantee: Grantee::of(store, url).await?, answers: Vec::new() };
        for (table, privilege) in report.server_and_worker_needs().concat() {
            let need = (table, if report.grantee.is_some() { privilege } else { Select });
            if report.answers.iter().all(|(asked, _)| *asked != need) {
                let access = match &report.grantee {
                    Some(grantee) => grantee.access(store, need).await?,
                    None => store.admin().access(table, Select).await?,
                };
                report.answers.push((need, access));
            }
        }
        Ok(report)
    }

    fn server_and_worker_needs(&self) -> [Vec<Grant>; 2] {
        let (server, worker) = (needs(SERVER), needs(WORKER));
        match self.grantee {
            // Tokens are drawn from the table's sequence alone.
            Some(Grantee::Postgres(_)) => [
                server.chain(needs(POSTGRES_SERVER)).collect(),
                worker.filter(|need| need.0 != "TaskToken").chain(needs(POSTGRES_WORKER)).collect(),
            ],
            _ => [server.collect(), worker.collect()],
        }
    }

    pub fn is_read_only(&self) -> bool {
        self.with(Access::ReadOnly).next().is_some()
    }

    pub fn missing_tables(&self) -> Vec<&'static str> {
        let mut tables: Vec<_> = self.with(Access::NoTable).map(|(table, _)| table).collect();
        tables.sort_unstable();
        tables.dedup();
        tables
    }

    pub fn may_ping(&self, config: &Config, app: &AppConfig) -> bool {
        self.missing_grants(config, app).worker.is_empty()
            && self.with(Access::Denied).all(|need| !SCHEDULING.contains(&need))
    }

    /// Servers and workers may use separate accounts. So missing grants are a failure only for the
    /// role that lacks fewer of them, and a warning for the other.
    pub fn results(&self, config: &Config, app: &AppConfig) -> Vec<CheckResult> {
        let Some(grantee) = &self.grantee else { return Vec::new() };
        let MissingGrants { server, worker } = self.missing_grants(config, app);
        let is_servers = server.len() <= worker.len();
        let is_workers = worker.len() <= server.len();
        let result = |check, role, purpose, lacks: &[Grant], is_likely_role| {
            let name = grantee.name();
            if lacks.is_empty() {
                return CheckResult::ok(check, format!("{name} has what a {role} needs{purpose}"));
            }
            let message = format!("{name} lacks what a {role} needs{purpose}");
            let statements = grantee.statements(lacks);
            match is_likely_role {
                true => CheckResult::failed(check, message, statements),
                false => {
                    let remedy = format!("unless {role}s use another account, {statements}");
                    CheckResult::warning(check, message, remedy)
                }
            }
        };
        let mut serving = result("server grants", "server", "", &server, is_servers);
        if serving.status == Status::Ok
            && !worker.is_empty()
            && let Some(statement) = grantee.missing_kill_grant()
        {
            serving = CheckResult::warning(
                serving.check,
                format!("{} cannot end a frozen worker's transaction", grantee.name()),
                format!("share one account with the workers, or {statement}"),
            );
        }
        let mut results = vec![serving, result("worker grants", "worker", "", &worker, is_workers)];
        results.extend(self.missing_proxy_grants(&worker, app).map(|lacks| {
            result("stand-in grants", "server", " to proxy for remote workers", &lacks, is_servers)
        }));
        results
    }

    /// A server that proxies for remote workers also needs a worker's grants. Returns `None` if the
    /// app has no remote workers.
    fn missing_proxy_grants(&self, as_worker: &[Grant], app: &AppConfig) -> Option<Vec<Grant>> {
        let has_gateway = app.gateway_token.is_some();
        // Gateway workers declare their recurring tasks through the server.
        let declaring =
            self.with(Access::Denied).filter(|grant| has_gateway && *grant == ("Task", Insert));
        let is_proxy = has_gateway || app.xxl_job.is_some();
        is_proxy.then(|| declaring.chain(as_worker.iter().copied()).collect())
    }

    /// The grants that a server and a worker need under this configuration, and the account lacks.
    fn missing_grants(&self, config: &Config, app: &AppConfig) -> MissingGrants {
        let is_denied = |need: &Grant| self.with(Access::Denied).any(|denied| denied == *need);
        let has_api = !config.access.accounts.is_empty();
        let [server, worker] = self.server_and_worker_needs().map(Vec::into_iter);
        let server = server.filter(|need| match need {
            ("Task", Insert) => has_api,
            ("TaskControl", Insert) => has_api || !app.redact.is_empty(),
            ("Task", Delete) => has_api || app.retention.done_tasks.is_some(),
            ("TaskExecutor", _) => app.xxl_job.is_some(),
            _ => true,
        });
        let worker = worker
            .filter(|need| !SCHEDULING.contains(need))
            .filter(|(table, _)| *table != "TaskLock" || config.lock_url.is_none());
        MissingGrants {
            server: server.filter(is_denied).collect(),
            worker: worker.filter(is_denied).collect(),
        }
    }

    fn with(&self, access: Access) -> impl Iterator<Item = Grant> {
        self.answers.iter().filter(move |(_, answer)| *answer == access).map(|(need, _)| *need)
    }
}

fn needs(grants: Grants) -> impl Iterator<Item = Grant> {
    grants
        .iter()
        .flat_map(|(table, privileges)| privileges.iter().map(|privilege| (*table, *privilege)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::doctor::grantee::by_table;

    #[test]
    fn the_checked_grants_match_the_docs() {
        let general = (include_str!("../../../../docs/reference/operations.md"), "shop");
        let postgres = (include_str!("../../../../docs/guides/postgresql.md"), "jobs");
        for ((page, schema), role, grants) in [
            (general, "server", SERVER),
            (general, "worker", WORKER),
            (postgres, "server", POSTGRES_SERVER),
            (postgres, "worker", POSTGRES_WORKER),
        ] {
            let to = format!(" TO taskbell_{role};");
            let block = page.split("```").find(|block| block.contains(&to)).unwrap();
            let documented: Vec<_> = block.lines().filter(|line| line.ends_with(&to)).collect();
            let needs: Vec<_> = needs(grants).collect();
            let checked = by_table(schema, &needs).map(|grant| format!("GRANT {grant}{to}"));
            assert_eq!(
                checked.collect::<Vec<_>>(),
                documented,
                "update the doctor's {role} grants"
            );
        }
    }
}
