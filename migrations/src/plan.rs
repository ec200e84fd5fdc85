//! Working out what a database lacks, and adding it.

use jiff::tz::Offset;

use crate::catalog::{LEDGER, MIGRATIONS, SETTINGS, TASK, VERSION};
use crate::database::{Database, Dialect, Owner, Purpose, connect};
use crate::settings::{SCHEMA_QUERY, Settings, check_zone};
use crate::{Adoption, Error};

/// What migrating a database takes.
pub struct Plan {
    /// The offset that the `Task` columns are kept in afterwards.
    pub zone: Offset,
    /// Present if a user's table with rows is taken over.
    pub adoption: Option<Adoption>,
    statements: Vec<String>,
    dialect: &'static Dialect,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.statements.is_empty()
    }

    /// SQL for the database's own client, with the same effect as [`apply`].
    pub fn script(&self) -> String {
        if self.is_empty() {
            return String::new();
        }
        let (begin, commit) = self.dialect.transaction.unzip();
        let statements = self.statements.iter().map(|sql| sql.trim_end());
        let parts = [self.dialect.setup].into_iter().chain(begin).chain(statements).chain(commit);
        parts.collect::<Vec<_>>().join("\n\n")
    }
}

/// Looks at the database, and changes nothing. `zone` is the app's `column_time_zone`.
pub async fn plan(url: &str, zone: Option<Offset>) -> Result<Plan, Error> {
    let mut db = connect(url, Purpose::Look).await?;
    let plan = survey(&mut *db, zone).await;
    let _ = db.close().await;
    plan
}

/// Brings the database up to date, and tells what that took. It plans afresh once other migrators
/// are locked out, so it may run beside them, or after one that was killed.
pub async fn apply(url: &str, zone: Option<Offset>) -> Result<Plan, Error> {
    let mut db = connect(url, Purpose::Change).await?;
    let plan = carry_out(&mut *db, zone).await;
    // Closing frees the lock, and undoes a transaction that failed.
    let _ = db.close().await;
    plan
}

/// [`apply`], for a caller with no use for the plan. It adopts a table without asking.
pub async fn migrate(url: &str, zone: Option<Offset>) -> Result<(), Error> {
    apply(url, zone).await.map(drop)
}

async fn carry_out(db: &mut dyn Database, zone: Option<Offset>) -> Result<Plan, Error> {
    let (begin, commit) = db.dialect().transaction.unzip();
    db.lock().await?;
    db.run(db.dialect().setup).await?;
    if let Some(begin) = begin {
        db.run(begin).await?;
    }
    let plan = survey(db, zone).await?;
    for sql in &plan.statements {
        db.run(sql).await?;
    }
    if let Some(commit) = commit {
        db.run(commit).await?;
    }
    Ok(plan)
}

async fn survey(db: &mut dyn Database, configured: Option<Offset>) -> Result<Plan, Error> {
    let dialect = db.dialect();
    let settings = read_settings(db).await?;
    let zone = choose_zone(db, settings.zone, configured).await?;
    let mut plan = Plan { zone, adoption: None, statements: Vec::new(), dialect };
    // The tables of a later release are for that release to mend.
    if settings.version <= Some(VERSION) {
        add_tables(db, &mut plan).await?;
    }
    // Last, so that no process starts on a schema that is half made.
    plan.statements.extend(settings.update(zone));
    Ok(plan)
}

/// The tables count as well as the ledger: a kill can fall between a statement and its record,
/// and a user can drop `Task` or restore it from an older dump.
async fn add_tables(db: &mut dyn Database, plan: &mut Plan) -> Result<(), Error> {
    let mut recorded = Vec::new();
    if is_ours(db, LEDGER.table).await? {
        recorded = db.run("SELECT version FROM TaskMigration").await?.concat();
    } else {
        plan.statements.push((plan.dialect.sql)(&LEDGER).into());
    }
    for (version, migration) in (1..=VERSION).zip(MIGRATIONS) {
        let is_recorded = recorded.contains(&version.to_string());
        match db.owner(migration.table).await? {
            Owner::Nobody => plan.statements.push((plan.dialect.sql)(migration).into()),
            Owner::User if migration.table == TASK => {
                let (alteration, adoption) = db.adopt(plan.zone).await?;
                plan.statements.push(alteration);
                plan.adoption = Some(adoption).filter(|it| !it.statuses.is_empty());
            }
            _ if is_recorded => continue,
            Owner::User => return Err(Error::NameTaken(migration.table)),
            Owner::Taskbell => {}
        }
        plan.statements.push(format!(
            "REPLACE INTO TaskMigration (version, name, appliedAt)\n  VALUES ({version}, '{}', {});",
            migration.name, plan.dialect.now,
        ));
    }
    Ok(())
}

async fn is_ours(db: &mut dyn Database, table: &'static str) -> Result<bool, Error> {
    match db.owner(table).await? {
        Owner::User => Err(Error::NameTaken(table)),
        owner => Ok(owner == Owner::Taskbell),
    }
}

async fn read_settings(db: &mut dyn Database) -> Result<Settings, Error> {
    if !is_ours(db, SETTINGS).await? {
        return Ok(Settings::default());
    }
    let rows = db.run(SCHEMA_QUERY).await?;
    Settings::read(&rows.iter().map(|row| (row[0].clone(), row[1].clone())).collect::<Vec<_>>())
}

async fn choose_zone(
    db: &mut dyn Database,
    recorded: Option<Offset>,
    configured: Option<Offset>,
) -> Result<Offset, Error> {
    match (recorded, configured) {
        (_, Some(zone)) if zone.seconds() % 60 != 0 => Err(Error::ZoneWithSeconds),
        (None, None) => match db.clock().await? {
            Offset::UTC => Ok(Offset::UTC),
            clock => Err(Error::ZoneNeeded { clock }),
        },
        (Some(recorded), Some(zone)) if recorded != zone => {
            // Another zone would move every task there is.
            let has_tasks = db.owner(TASK).await? == Owner::Taskbell
                && db.value("SELECT 1 FROM Task LIMIT 1").await?.is_some();
            if has_tasks {
                check_zone(recorded, configured)?;
            }
            Ok(zone)
        }
        (_, Some(zone)) | (Some(zone), None) => Ok(zone),
    }
}
