//! Runs the checks of one app. A check is skipped if one that it depends on has failed.

use std::time::Duration;

use jiff::Timestamp;
use taskbell_backends::store::{Store, StoreError, StoreOptions};
use taskbell_core::time;
use taskbell_migrations::{Error, check_zone, zone_name};

use super::context::{AppContext, CHECK_DATABASE};
use super::grantee::Grantee;
use super::grants::GrantReport;
use super::result::{CheckResult, Status, with_timeout};
use super::{ping, redact, vacuum, workers};

const MAX_SKEW: Duration = Duration::from_secs(1);

/// MariaDB's `mysqldump` writes the values of generated columns, which MySQL rejects. The `sed`
/// filter turns Taskbell's generated columns into ordinary ones, and `migrate` turns them back.
const DUMP_ADVICE: &str = "to load a dump by MariaDB's mysqldump, which is Debian's, into MySQL, \
    pass it through `sed -E '/^  .(lane|typeKey|canaryKey|scheduleKey|finishKey|searchKey). /s/ GENERATED .* STORED//'` \
    and then run `taskbell migrate --yes`";

impl AppContext<'_> {
    pub async fn run_checks(self) -> Vec<CheckResult> {
        let mut results = match self.connect().await {
            Ok(store) => self.check_database(&store).await,
            Err(StoreError::Schema(Error::NoFile(_))) => {
                vec![CheckResult::failed(
                    "database",
                    "the file does not exist",
                    "run `taskbell migrate`",
                )]
            }
            Err(error) => vec![CheckResult::failed("database", error, CHECK_DATABASE)],
        };
        for result in &mut results {
            result.app = Some(self.name.to_owned());
        }
        results
    }

    async fn connect(&self) -> Result<Store, StoreError> {
        let options =
            StoreOptions { timeout: self.timeout, ..StoreOptions::new(1, self.config.lease) };
        let store = Store::unchecked(&self.app.database_url, options)?;
        store.admin().ping().await.map(|()| store)
    }

    async fn check_database(&self, store: &Store) -> Vec<CheckResult> {
        let taking = GrantReport::take(store, self.app.database_url.expose());
        let grants = match with_timeout(self.timeout, taking).await {
            Ok(grants) => grants,
            Err(cause) => return vec![CheckResult::failed("database", cause, CHECK_DATABASE)],
        };
        let database = match grants.is_read_only() {
            true => CheckResult::failed(
                "database",
                "it is read-only",
                "point database_url at the primary",
            ),
            false => CheckResult::ok("database", "it answers"),
        };
        let mut results = vec![database, self.schema(store, &grants).await];
        let is_usable = results.iter().all(|result| result.status == Status::Ok);
        // Skip the grants of a read-only database, which may reject a write before it checks them.
        if !grants.is_read_only() {
            results.extend(grants.results(self.config, self.app));
        }
        match grants.grantee {
            Some(Grantee::MySql(_)) => results.push(CheckResult::ok("backup", DUMP_ADVICE)),
            Some(Grantee::Postgres(_)) if is_usable => results.push(vacuum::check(store).await),
            _ => {}
        }
        if is_usable {
            results.extend([self.clock(store).await, workers::check(self, store).await]);
            results.extend(redact::check(self, store).await);
            results.push(ping::check(self, store, grants.may_ping(self.config, self.app)).await);
        }
        results
    }

    async fn schema(&self, store: &Store, grants: &GrantReport) -> CheckResult {
        if let Some(grantee) = &grants.grantee
            && let Some(statements) = grantee.missing_basics()
        {
            let message = format!("{} lacks grants that every role needs", grantee.name());
            return CheckResult::failed("schema", message, statements);
        }
        let checking = async {
            let zone = store.check_schema().await;
            let layout = store.check_layout(&self.app.database_url).await;
            let zone = match (zone, layout) {
                // A list of differences is more useful than "the schema is old or missing".
                (
                    Ok(_) | Err(StoreError::Schema(Error::Missing | Error::Behind { .. })),
                    Err(differences @ StoreError::Schema(_)),
                ) => Err(differences),
                (zone, layout) => zone.and_then(|zone| layout.map(|()| zone)),
            }?;
            check_zone(zone, self.app.column_time_zone)?;
            Ok(zone)
        };
        match (checking.await, grants.missing_tables().join(", ")) {
            (Ok(zone), missing) if missing.is_empty() => CheckResult::ok(
                "schema",
                format!("it is current, with times in {}", zone_name(zone)),
            ),
            (Ok(_), missing) => CheckResult::failed(
                "schema",
                format!("it lacks {missing}"),
                "restore that from a backup, or create it as `taskbell migrate --print-sql` does \
                 for an empty database",
            ),
            (Err(StoreError::Schema(Error::Differs { faults, differences })), _) => {
                let remedy = match faults.is_empty() {
                    true => "run `taskbell migrate`".to_owned(),
                    false => format!("fix the first {}, and run `taskbell migrate`", faults.len()),
                };
                CheckResult::failed("schema", [faults, differences].concat().join("; "), remedy)
            }
            (Err(StoreError::Schema(error)), _) => {
                let text = error.to_string();
                let (cause, remedy) = match error {
                    Error::TooNew { .. } => (&*text, "upgrade Taskbell"),
                    Error::Setting { .. } => (&*text, "correct that row"),
                    // The other errors' messages end with a remedy.
                    _ => text.split_once("; ").unwrap_or((&text, "run `taskbell migrate`")),
                };
                CheckResult::failed("schema", cause, remedy)
            }
            (Err(error), _) => {
                CheckResult::failed("schema", error, "run `taskbell migrate`, and check the grants")
            }
        }
    }

    async fn clock(&self, store: &Store) -> CheckResult {
        let before = Timestamp::now();
        let theirs = match store.admin().now().await {
            Ok(theirs) => theirs,
            Err(error) => return CheckResult::failed("clock", error, CHECK_DATABASE),
        };
        // The database read its clock at some point during the query, so report the smallest skew
        // that is certain.
        let (skew, way) = match theirs < before {
            true => (time::between(theirs, before), "behind"),
            false => (time::between(Timestamp::now(), theirs), "ahead of"),
        };
        if skew <= MAX_SKEW {
            return CheckResult::ok("clock", "the database's is within a second of this machine's");
        }
        CheckResult::warning(
            "clock",
            format!("the database's is {:.1}s {way} this machine's", skew.as_secs_f64()),
            "run NTP on both; tasks start by the database's clock",
        )
    }
}
