//! Working out what a database lacks, and adding it.

use std::time::Duration;

use jiff::tz::Offset;

use crate::catalog::{EXACT_IDS_VERSION, MIGRATIONS, SETTINGS, TASK, VERSION};
use crate::database::{Database, Dialect, Purpose, connect};
use crate::layout::{Layout, Owner};
use crate::settings::{SCHEMA_QUERY, Settings, check_zone};
use crate::{Adoption, Error, TableCopy, respell};

/// The information schema may leave out, or half describe, a table that is being made or altered.
const RECHECK_DELAY: Duration = Duration::from_millis(200);
const MAX_RECHECKS: usize = 10;

/// What migrating a database takes.
pub struct Plan {
    /// The offset that the `Task` columns are kept in afterwards.
    pub zone: Offset,
    /// Present if a user's table with rows is taken over.
    pub adoption: Option<Adoption>,
    /// How the tables that are there differ from what this release needs.
    pub differences: Vec<String>,
    /// The tables with rows that are rewritten.
    pub copies: Vec<TableCopy>,
    statements: Vec<String>,
    dialect: &'static Dialect,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.statements.is_empty()
    }

    /// Whether the app's own writes have to wait for a copy.
    pub fn blocks_app(&self) -> bool {
        self.copies.iter().any(|copy| copy.blocks_app)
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
    let plan = health(&mut *db, zone).await;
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

/// [`apply`], for a caller with no use for the plan. It adopts and copies tables without asking.
pub async fn migrate(url: &str, zone: Option<Offset>) -> Result<(), Error> {
    apply(url, zone).await.map(drop)
}

async fn carry_out(db: &mut dyn Database, zone: Option<Offset>) -> Result<Plan, Error> {
    db.lock().await?;
    db.run(db.dialect().setup).await?;
    if let Some((begin, commit)) = db.dialect().transaction {
        db.run(begin).await?;
        let plan = health(db, zone).await?;
        run_all(db, &plan).await?;
        db.run(commit).await?;
        return Ok(plan);
    }
    // A cluster may have no lock, or one for each node. A statement that another migrator has
    // run already does nothing or fails whole, and then there is less to do than was planned.
    let mut plan = health(db, zone).await?;
    while let Err(error) = run_all(db, &plan).await {
        plan = changed_plan(db, zone, &plan).await.ok_or(error)?;
    }
    Ok(plan)
}

async fn changed_plan(db: &mut dyn Database, zone: Option<Offset>, failed: &Plan) -> Option<Plan> {
    for _ in 0..MAX_RECHECKS {
        match health(db, zone).await {
            Ok(plan) if plan.statements != failed.statements => return Some(plan),
            Ok(_) | Err(Error::Differs { .. }) => tokio::time::sleep(RECHECK_DELAY).await,
            Err(_) => break,
        }
    }
    None
}

async fn run_all(db: &mut dyn Database, plan: &Plan) -> Result<(), Error> {
    for sql in &plan.statements {
        db.run(sql).await?;
    }
    Ok(())
}

async fn health(db: &mut dyn Database, configured: Option<Offset>) -> Result<Plan, Error> {
    let dialect = db.dialect();
    let layout = read_layout(db).await?;
    let settings = read_settings(db, &layout).await?;
    // The tables of a later release are for that release to mend.
    let is_later = settings.version > Some(VERSION);
    let differences = if is_later { Vec::new() } else { layout.differences() };
    let mut around = Around::default();
    if !is_later {
        around = db.around_task(&layout, &settings).await?;
        let faults = [layout.all_faults(), std::mem::take(&mut around.faults)].concat();
        if !faults.is_empty() {
            return Err(Error::Differs { faults, differences });
        }
    }
    let zone = choose_zone(db, &layout, settings.zone, configured).await?;
    let (copies, statements) = Default::default();
    let mut plan = Plan { zone, adoption: None, differences, copies, statements, dialect };
    if !is_later {
        change_tables(db, &layout, &settings, around, &mut plan).await?;
        record_migrations(db, &layout, &mut plan).await?;
    }
    // Last, so that no process starts on a schema that is half made.
    plan.statements.extend(settings.update(zone));
    Ok(plan)
}

/// What the user's other tables need while `Task` is altered.
#[derive(Default)]
pub struct Around {
    pub before: Vec<String>,
    pub after: Vec<String>,
    pub copies: Vec<TableCopy>,
    pub faults: Vec<String>,
}

/// The tables decide, not the ledger: a kill can fall between a statement and its record, and a
/// user can alter `Task`, drop it or restore it from an older dump.
async fn change_tables(
    db: &mut dyn Database,
    layout: &Layout,
    settings: &Settings,
    around: Around,
    plan: &mut Plan,
) -> Result<(), Error> {
    // First, so that no earlier release starts on a schema that is half changed.
    plan.statements.extend(settings.shut_out_earlier_releases());
    if settings.version.is_some_and(|version| version < EXACT_IDS_VERSION) {
        plan.statements.extend(respell::statements(db, layout).await?);
    }
    // `Task` comes last: until then, its old collation shows which task another spelling means.
    let (task, others) = (layout.table(TASK), layout.tables.iter().filter(|it| it.name != TASK));
    plan.statements.extend(others.clone().filter_map(|table| table.statement.clone()));
    plan.statements.extend(around.before);
    plan.statements.extend(task.statement.clone());
    plan.statements.extend(around.after);

    for table in [task].into_iter().chain(others).filter(|table| table.is_copied) {
        plan.copies.extend(db.measure(table.name, table.name == TASK).await?);
    }
    plan.copies.extend(around.copies);
    if task.owner == Owner::User {
        plan.adoption = Some(db.count_tasks(plan.zone).await?).filter(|it| !it.statuses.is_empty());
    }
    Ok(())
}

async fn record_migrations(
    db: &mut dyn Database,
    layout: &Layout,
    plan: &mut Plan,
) -> Result<(), Error> {
    let mut recorded = Vec::new();
    if layout.table("TaskMigration").owner == Owner::Taskbell {
        recorded = db.run("SELECT version FROM TaskMigration").await?.concat();
    }
    let rows: Vec<_> = (1..=VERSION)
        .zip(MIGRATIONS)
        .filter(|(version, _)| !recorded.contains(&version.to_string()))
        .map(|(version, it)| format!("({version}, '{}', {})", it.name, plan.dialect.now))
        .collect();
    if !rows.is_empty() {
        let into = "REPLACE INTO TaskMigration (version, name, appliedAt) VALUES";
        plan.statements.push(format!("{into}\n  {};", rows.join(",\n  ")));
    }
    Ok(())
}

/// A fault counts once it has been seen twice, since another migrator may be at work.
async fn read_layout(db: &mut dyn Database) -> Result<Layout, Error> {
    let (dialect, mut seen) = (db.dialect(), Vec::new());
    loop {
        let layout = (dialect.layout)(&db.run(&(dialect.layout_query)()).await?);
        let faults = layout.all_faults();
        if faults.is_empty() || faults == seen {
            return Ok(layout);
        }
        seen = faults;
        tokio::time::sleep(RECHECK_DELAY).await;
    }
}

async fn read_settings(db: &mut dyn Database, layout: &Layout) -> Result<Settings, Error> {
    if layout.table(SETTINGS).owner != Owner::Taskbell {
        return Ok(Settings::default());
    }
    let rows = db.run(SCHEMA_QUERY).await?;
    Settings::read(&rows.iter().map(|row| (row[0].clone(), row[1].clone())).collect::<Vec<_>>())
}

async fn choose_zone(
    db: &mut dyn Database,
    layout: &Layout,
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
            let has_tasks = layout.table(TASK).owner == Owner::Taskbell
                && db.value("SELECT 1 FROM Task LIMIT 1").await?.is_some();
            if has_tasks {
                check_zone(recorded, configured)?;
            }
            Ok(zone)
        }
        (_, Some(zone)) | (Some(zone), None) => Ok(zone),
    }
}
