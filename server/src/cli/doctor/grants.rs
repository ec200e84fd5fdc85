//! What the app's account may do, beside what a server and a worker need.

use taskbell_backends::store::admin::Privilege::{self, Delete, Insert, Select, Update};
use taskbell_backends::store::admin::{Access, Account};
use taskbell_backends::store::{Store, StoreError};

use super::finding::{Finding, Status};
use crate::config::{AppConfig, Config};

type Grants = &'static [(&'static str, &'static [Privilege])];
type Need = (&'static str, Privilege);

const ALL: &[Privilege] = &[Select, Insert, Update, Delete];

/// A test keeps these two the same as the first two lists in docs/reference/operations.md.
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
    ("TaskSetting", &[Select]),
];

const SCHEDULING: [Need; 2] = [("Task", Insert), ("Task", Delete)];

pub struct Survey {
    /// SQLite has none.
    account: Option<Account>,
    answers: Vec<(Need, Access)>,
}

impl Survey {
    pub async fn take(store: &Store, is_mysql: bool) -> Result<Self, StoreError> {
        let account = if is_mysql { Some(store.admin().account().await?) } else { None };
        let mut answers: Vec<(Need, Access)> = Vec::new();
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
        self.lacking(config, app).1.is_empty()
            && self.with(Access::Denied).all(|need| !SCHEDULING.contains(&need))
    }

    /// Servers and workers may have an account each, so only the nearer role can fail.
    pub fn findings(&self, config: &Config, app: &AppConfig) -> Vec<Finding> {
        let Some(account) = &self.account else { return Vec::new() };
        let (server, worker) = self.lacking(config, app);
        let (is_servers, is_workers) = (server.len() <= worker.len(), worker.len() <= server.len());
        let finding = |check, role, purpose, lacks: &[Need], is_nearer| {
            let name = &account.name;
            if lacks.is_empty() {
                return Finding::ok(check, format!("{name} has what a {role} needs{purpose}"));
            }
            let message = format!("{name} lacks what a {role} needs{purpose}");
            let statements = statements(account, lacks);
            match is_nearer {
                true => Finding::failed(check, message, statements),
                false => {
                    let remedy = format!("unless {role}s use another account, {statements}");
                    Finding::warning(check, message, remedy)
                }
            }
        };
        let mut serving = finding("server grants", "server", "", &server, is_servers);
        if serving.status == Status::Ok && !worker.is_empty() && !account.may_kill_others {
            let privilege =
                if account.is_mariadb { "CONNECTION ADMIN" } else { "CONNECTION_ADMIN" };
            serving = Finding::warning(
                serving.check,
                format!("{} cannot end a frozen worker's transaction", account.name),
                format!(
                    "share one account with the workers, or GRANT {privilege} ON *.* TO {};",
                    grantee(account)
                ),
            );
        }
        let mut findings =
            vec![serving, finding("worker grants", "worker", "", &worker, is_workers)];
        findings.extend(self.lacking_as_stand_in(&worker, app).map(|lacks| {
            finding("stand-in grants", "server", " to stand in for workers", &lacks, is_servers)
        }));
        findings
    }

    /// A server that stands in for remote workers is a worker too. `None` if the app has none.
    fn lacking_as_stand_in(&self, as_worker: &[Need], app: &AppConfig) -> Option<Vec<Need>> {
        let has_gateway = app.gateway_token.is_some();
        // The gateway's workers declare their recurring tasks through it.
        let declaring =
            self.with(Access::Denied).filter(|it| has_gateway && *it == ("Task", Insert));
        let stands_in = has_gateway || app.xxl_job.is_some();
        stands_in.then(|| declaring.chain(as_worker.iter().copied()).collect())
    }

    /// What a server, and what a worker, with this configuration would be refused.
    fn lacking(&self, config: &Config, app: &AppConfig) -> (Vec<Need>, Vec<Need>) {
        let is_denied = |need: &Need| self.with(Access::Denied).any(|denied| denied == *need);
        let has_api = !config.access.accounts.is_empty();
        let server = needs(SERVER).filter(|need| match need {
            ("Task" | "TaskControl", Insert) => has_api,
            ("Task", Delete) => has_api || app.retention.done_tasks.is_some(),
            ("TaskExecutor", _) => app.xxl_job.is_some(),
            _ => true,
        });
        let worker = needs(WORKER)
            .filter(|need| !SCHEDULING.contains(need))
            .filter(|(table, _)| *table != "TaskLock" || config.lock_url.is_none());
        (server.filter(is_denied).collect(), worker.filter(is_denied).collect())
    }

    fn with(&self, access: Access) -> impl Iterator<Item = Need> {
        self.answers.iter().filter(move |(_, answer)| *answer == access).map(|(need, _)| *need)
    }
}

fn needs(grants: Grants) -> impl Iterator<Item = Need> {
    grants.iter().flat_map(|(table, privileges)| privileges.iter().map(|it| (*table, *it)))
}

fn statements(account: &Account, needs: &[Need]) -> String {
    let (database, grantee) = (quoted(&account.database), grantee(account));
    let tables = needs.chunk_by(|one, next| one.0 == next.0);
    let statement =
        |of: &[Need]| format!("GRANT {} ON {database}.{} TO {grantee};", listed(of), of[0].0);
    tables.map(statement).collect::<Vec<_>>().join(" ")
}

fn listed(needs: &[Need]) -> String {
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
    fn the_needs_are_those_that_the_manual_gives() {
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
