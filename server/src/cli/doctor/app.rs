//! The checks of one app, in the order in which each needs the one before.

use std::time::Duration;

use jiff::Timestamp;
use taskbell_backends::store::{Store, StoreError, StoreOptions};
use taskbell_core::time;
use taskbell_migrations::{Error, Target, check_zone, zone_name};
use tokio_util::sync::CancellationToken;

use super::finding::{Finding, Status, within};
use super::grants::Survey;
use super::{ping, workers};
use crate::config::{AppConfig, Config};

const MAX_SKEW: Duration = Duration::from_secs(1);
pub const CHECK_DATABASE: &str =
    "check database_url, and that the database runs and can be reached";
/// MariaDB's `mysqldump` writes the values of generated columns, which MySQL refuses. The filter
/// makes Taskbell's ordinary ones, and `migrate` makes them generated again.
const DUMP_ADVICE: &str = "to load a dump by MariaDB's mysqldump, which is Debian's, into MySQL, \
    pass it through `sed -E '/^  .(lane|typeKey|canaryKey|scheduleKey|finishKey). /s/ GENERATED .* STORED//'` \
    and then run `taskbell migrate --yes`";

pub struct Patient<'a> {
    pub config: &'a Config,
    pub name: &'a str,
    pub app: &'a AppConfig,
    pub patience: Duration,
    pub interrupted: &'a CancellationToken,
}

impl Patient<'_> {
    pub async fn examine(self) -> Vec<Finding> {
        let mut findings = match self.connect().await {
            Ok(store) => self.examine_with(&store).await,
            Err(StoreError::Schema(Error::NoFile(_))) => {
                vec![Finding::failed(
                    "database",
                    "the file does not exist",
                    "run `taskbell migrate`",
                )]
            }
            Err(error) => vec![Finding::failed("database", error, CHECK_DATABASE)],
        };
        findings.iter_mut().for_each(|finding| finding.app = Some(self.name.to_owned()));
        findings
    }

    async fn connect(&self) -> Result<Store, StoreError> {
        let options =
            StoreOptions { timeout: self.patience, ..StoreOptions::new(1, self.config.lease) };
        let store = Store::unchecked(&self.app.database_url, options)?;
        store.admin().ping().await.map(|()| store)
    }

    async fn examine_with(&self, store: &Store) -> Vec<Finding> {
        let is_mysql =
            matches!(Target::parse(self.app.database_url.expose()), Ok(Target::MySql(_)));
        let survey = match within(self.patience, Survey::take(store, is_mysql)).await {
            Ok(survey) => survey,
            Err(cause) => return vec![Finding::failed("database", cause, CHECK_DATABASE)],
        };
        let database = match survey.is_read_only() {
            true => {
                Finding::failed("database", "it is read-only", "point database_url at the primary")
            }
            false => Finding::ok("database", "it answers"),
        };
        let mut findings = vec![database, self.schema(store, &survey).await];
        let is_usable = findings.iter().all(|finding| finding.status == Status::Ok);
        // A read-only database may refuse a write before it looks at the grants.
        if !survey.is_read_only() {
            findings.extend(survey.findings(self.config, self.app));
        }
        findings.extend(is_mysql.then(|| Finding::ok("backup", DUMP_ADVICE)));
        if is_usable {
            findings.extend([self.clock(store).await, workers::check(self, store).await]);
            findings.push(ping::check(self, store, survey.may_ping(self.config, self.app)).await);
        }
        findings
    }

    async fn schema(&self, store: &Store, survey: &Survey) -> Finding {
        let checking = async {
            let (zone, layout) =
                (store.check_schema().await, store.check_layout(&self.app.database_url).await);
            let zone = match (zone, layout) {
                // The differences say more than that the schema is old or missing.
                (
                    Ok(_) | Err(StoreError::Schema(Error::Missing | Error::Behind { .. })),
                    Err(differences @ StoreError::Schema(_)),
                ) => Err(differences),
                (zone, layout) => zone.and_then(|zone| layout.map(|()| zone)),
            }?;
            check_zone(zone, self.app.column_time_zone)?;
            Ok(zone)
        };
        match (checking.await, survey.missing_tables().join(", ")) {
            (Ok(zone), missing) if missing.is_empty() => {
                Finding::ok("schema", format!("it is current, with times in {}", zone_name(zone)))
            }
            (Ok(_), missing) => Finding::failed(
                "schema",
                format!("it lacks {missing}"),
                "restore that from a backup, or create it as `taskbell migrate --print-sql` does \
                 for an empty database",
            ),
            (Err(StoreError::Schema(Error::Differs { faults, differences })), _) => {
                let remedy = match faults.is_empty() {
                    true => "run `taskbell migrate`".to_owned(),
                    false => format!("mend the first {}, and run `taskbell migrate`", faults.len()),
                };
                Finding::failed("schema", [faults, differences].concat().join("; "), remedy)
            }
            (Err(StoreError::Schema(error)), _) => {
                let text = error.to_string();
                let (cause, remedy) = match error {
                    Error::TooNew { .. } => (&*text, "upgrade Taskbell"),
                    Error::Setting { .. } => (&*text, "correct that row"),
                    // These end in their remedy.
                    _ => text.split_once("; ").unwrap_or((&text, "run `taskbell migrate`")),
                };
                Finding::failed("schema", cause, remedy)
            }
            (Err(error), _) => {
                Finding::failed("schema", error, "run `taskbell migrate`, and check the grants")
            }
        }
    }

    async fn clock(&self, store: &Store) -> Finding {
        let before = Timestamp::now();
        let theirs = match store.admin().now().await {
            Ok(theirs) => theirs,
            Err(error) => return Finding::failed("clock", error, CHECK_DATABASE),
        };
        // It was read at some time between the question and the answer.
        let (skew, way) = match theirs < before {
            true => (time::between(theirs, before), "behind"),
            false => (time::between(Timestamp::now(), theirs), "ahead of"),
        };
        if skew <= MAX_SKEW {
            return Finding::ok("clock", "the database's is within a second of this machine's");
        }
        Finding::warning(
            "clock",
            format!("the database's is {:.1}s {way} this machine's", skew.as_secs_f64()),
            "run NTP on both; tasks start by the database's clock",
        )
    }
}
