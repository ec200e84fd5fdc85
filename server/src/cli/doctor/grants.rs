//! Compares the database account's grants with those that a server and a worker need.

use taskbell_backends::store::admin::Privilege::{self, Delete, Insert, Select, Update};
use taskbell_backends::store::admin::{Access, Account};
use taskbell_backends::store::{Store, StoreError};

use super::result::{CheckResult, Status};
use crate::config::{AppConfig, Config};

type Grants = &'static [(&'static str, &'static [Privilege])];
type Grant = (&'static str, Privilege);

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

/// The grants that a worker needs only to create and delete tasks.
const SCHEDULING: [Grant; 2] = [("Task", Insert), ("Task", Delete)];

/// Which of the needed grants the account has.
pub struct GrantReport {
    /// `None` for SQLite, which has no accounts.
    account: Option<Account>,
    answers: Vec<(Grant, Access)>,
}

struct MissingGrants {
    server: Vec<Grant>,
    worker: Vec<Grant>,
}

impl GrantReport {
    pub async fn take(store: &Store, is_mysql: bool) -> Result<Self, StoreError> {
        let account = if is_mysql { Some(store.admin().account().await?) } else { None };
        let mut answers: Vec<(Grant, Access)> = Vec::new();
        for (table, privilege) in needs(SERVER).chain(needs(WORKER)) {
            let need = (table, if is_mysql { privilege } else { Select });
            if answers.iter().all(|(asked, _)| *asked != need) {
                answers.push((need, store.admin().access(need.0, need.1).await?));
            }
        }
        Ok(Self { account, answers })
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
        let Some(account) = &self.account else { return Vec::new() };
        let MissingGrants { server, worker } = self.missing_grants(config, app);
        let is_servers = server.len() <= worker.len();
        let is_workers = worker.len() <= server.len();
        let result = |check, role, purpose, lacks: &[Grant], is_likely_role| {
            let name = &account.name;
            if lacks.is_empty() {
                return CheckResult::ok(check, format!("{name} has what a {role} needs{purpose}"));
            }
            let message = format!("{name} lacks what a {role} needs{purpose}");
            let statements = statements(account, lacks);
            match is_likely_role {
                true => CheckResult::failed(check, message, statements),
                false => {
                    let remedy = format!("unless {role}s use another account, {statements}");
                    CheckResult::warning(check, message, remedy)
                }
            }
        };
        let mut serving = result("server grants", "server", "", &server, is_servers);
        if serving.status == Status::Ok && !worker.is_empty() && !account.may_kill_others {
            let privilege =
                if account.is_mariadb { "CONNECTION ADMIN" } else { "CONNECTION_ADMIN" };
            serving = CheckResult::warning(
                serving.check,
                format!("{} cannot end a frozen worker's transaction", account.name),
                format!(
                    "share one account with the workers, or GRANT {privilege} ON *.* TO {};",
                    grantee(account)
                ),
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
        let server = needs(SERVER).filter(|need| match need {
            ("Task", Insert) => has_api,
            ("TaskControl", Insert) => has_api || !app.redact.is_empty(),
            ("Task", Delete) => has_api || app.retention.done_tasks.is_some(),
            ("TaskExecutor", _) => app.xxl_job.is_some(),
            _ => true,
        });
        let worker = needs(WORKER)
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

fn statements(account: &Account, needs: &[Grant]) -> String {
    let database = quoted(&account.database);
    let grantee = grantee(account);
    let tables = needs.chunk_by(|one, next| one.0 == next.0);
    let statement =
        |of: &[Grant]| format!("GRANT {} ON {database}.{} TO {grantee};", listed(of), of[0].0);
    tables.map(statement).collect::<Vec<_>>().join(" ")
}

fn listed(needs: &[Grant]) -> String {
    let words = needs.iter().map(|(_, privilege)| format!("{privilege:?}").to_uppercase());
    words.collect::<Vec<_>>().join(", ")
}

fn grantee(account: &Account) -> String {
    let (user, host) = account.name.rsplit_once('@').unwrap_or((&account.name, "%"));
    format!("{}@{}", quoted(user), quoted(host))
}

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_checked_grants_match_the_docs() {
        let page = include_str!("../../../../docs/reference/operations.md");
        for (role, grants) in [("server", SERVER), ("worker", WORKER)] {
            let to = format!(" TO taskbell_{role};");
            let block = page.split("```").find(|block| block.contains(&to)).unwrap();
            let documented: Vec<_> = block.lines().filter(|line| line.ends_with(&to)).collect();
            let needs: Vec<_> = needs(grants).collect();
            let checked = (needs.chunk_by(|one, next| one.0 == next.0))
                .map(|of| format!("GRANT {} ON shop.{}{to}", listed(of), of[0].0));
            assert_eq!(
                checked.collect::<Vec<_>>(),
                documented,
                "update the doctor's {role} grants"
            );
        }
    }
}
