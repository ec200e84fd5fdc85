//! Plans the statements that bring a database up to date, and runs them.

use std::time::Duration;

use jiff::tz::Offset;

use crate::adoption::Adoption;
use crate::catalog::{
    EXACT_IDS_VERSION, MIGRATION_TABLE_NAME, MIGRATIONS, SETTINGS, TASK, VERSION,
};
use crate::copy::TableCopy;
use crate::engine::{ConnectMode, Database, Dialect, ForeignKeyPlan};
use crate::error::Error;
use crate::exact_ids;
use crate::layout::{Layout, TableKind};
use crate::settings::{SCHEMA_QUERY, Settings, check_zone};
use crate::target::connect;

/// The wait before reading the layout again. The information schema may omit or only partly
/// describe a table that is being created or altered.
const RECHECK_DELAY: Duration = Duration::from_millis(200);
const MAX_RECHECKS: usize = 10;

/// The work needed to bring a database up to date.
pub struct Plan {
    /// The UTC offset of the times in `Task` after the migration.
    pub zone: Offset,
    /// Present if a user's `Task` table that has rows is adopted.
    pub adoption: Option<Adoption>,
    /// How the existing tables differ from what this release needs.
    pub differences: Vec<String>,
    /// The non-empty tables that are rewritten.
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

    /// Returns a script for the database's own client, with the same effect as [`apply`].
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

/// Plans the migration without changing anything. `zone` is the app's `column_time_zone`.
pub async fn plan(url: &str, zone: Option<Offset>) -> Result<Plan, Error> {
    let mut db = connect(url, ConnectMode::Plan).await?;
    let plan = make_plan(&mut *db, zone).await;
    let _ = db.close().await;
    plan
}

/// Brings the database up to date and returns the plan that it ran. It plans only after locking out
/// other migrators, so it is safe to run alongside them or after one was killed.
pub async fn apply(url: &str, zone: Option<Offset>) -> Result<Plan, Error> {
    let mut db = connect(url, ConnectMode::Apply).await?;
    let plan = lock_and_apply(&mut *db, zone).await;
    // Closing releases the lock and rolls back a failed transaction.
    let _ = db.close().await;
    plan
}

/// Like [`apply`], but discards the plan. It adopts and copies tables without asking.
pub async fn migrate(url: &str, zone: Option<Offset>) -> Result<(), Error> {
    apply(url, zone).await?;
    Ok(())
}

async fn lock_and_apply(db: &mut dyn Database, zone: Option<Offset>) -> Result<Plan, Error> {
    db.lock().await?;
    db.run(db.dialect().setup).await?;
    if let Some((begin, commit)) = db.dialect().transaction {
        db.run(begin).await?;
        let plan = make_plan(db, zone).await?;
        run_all(db, &plan).await?;
        db.run(commit).await?;
        return Ok(plan);
    }
    // A cluster may have no named locks, or separate ones on each node, so another migrator may be
    // running. A statement that it has already run either does nothing or fails as a whole. After a
    // failure, plan again and continue if the plan has changed.
    let mut plan = make_plan(db, zone).await?;
    while let Err(error) = run_all(db, &plan).await {
        plan = replan(db, zone, &plan).await.ok_or(error)?;
    }
    Ok(plan)
}

/// Plans again until the result differs from the `failed` plan. Returns `None` if it never does.
async fn replan(db: &mut dyn Database, zone: Option<Offset>, failed: &Plan) -> Option<Plan> {
    for _ in 0..MAX_RECHECKS {
        match make_plan(db, zone).await {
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

async fn make_plan(db: &mut dyn Database, configured: Option<Offset>) -> Result<Plan, Error> {
    let dialect = db.dialect();
    let layout = read_layout(db).await?;
    let settings = read_settings(db, &layout).await?;
    // Leave the tables alone if a later release has migrated them.
    let is_newer_schema = settings.version > Some(VERSION);
    let differences = if is_newer_schema { Vec::new() } else { layout.differences() };
    let mut foreign_keys = ForeignKeyPlan::default();
    if !is_newer_schema {
        foreign_keys = db.plan_foreign_keys(&layout, &settings).await?;
        let faults = [layout.all_faults(), std::mem::take(&mut foreign_keys.faults)].concat();
        if !faults.is_empty() {
            return Err(Error::Differs { faults, differences });
        }
    }
    let zone = choose_zone(db, &layout, settings.zone, configured).await?;
    let mut plan = Plan {
        zone,
        adoption: None,
        differences,
        copies: Vec::new(),
        statements: Vec::new(),
        dialect,
    };
    if !is_newer_schema {
        plan_table_changes(db, &layout, &settings, foreign_keys, &mut plan).await?;
        record_migrations(db, &layout, &mut plan).await?;
    }
    // The version is recorded last, so that no process starts on a half-migrated schema.
    plan.statements.extend(settings.update(dialect.replace, zone));
    if !plan.is_empty() {
        plan.statements.splice(..0, db.first_statements().await?);
    }
    Ok(plan)
}

/// Adds the statements that create and alter the tables. They are based on the actual tables and
/// not on `TaskMigration`, because a migrator can be killed between a statement and its record, and
/// a user can alter `Task`, drop it or restore it from an older dump.
async fn plan_table_changes(
    db: &mut dyn Database,
    layout: &Layout,
    settings: &Settings,
    foreign_keys: ForeignKeyPlan,
    plan: &mut Plan,
) -> Result<(), Error> {
    // This comes first, so that no earlier release starts on a half-migrated schema.
    plan.statements.extend(settings.block_earlier_releases(plan.dialect.replace));
    if settings.version.is_some_and(|version| version < EXACT_IDS_VERSION) {
        plan.statements.extend(exact_ids::plan_fixes(db, layout).await?);
    }
    // `Task` is altered last, because until then its old collation is needed to match inexact ids
    // to their tasks.
    let task = layout.table(TASK);
    let others = layout.tables.iter().filter(|table| table.name != TASK);
    plan.statements.extend(others.clone().filter_map(|table| table.statement.clone()));
    plan.statements.extend(foreign_keys.before);
    plan.statements.extend(task.statement.clone());
    plan.statements.extend(foreign_keys.after);

    for table in [task].into_iter().chain(others).filter(|table| table.is_copied) {
        plan.copies.extend(db.measure(table.name, table.name == TASK).await?);
    }
    plan.copies.extend(foreign_keys.copies);
    if task.kind == TableKind::UserDefined {
        let adoption = db.count_tasks(plan.zone).await?;
        plan.adoption = (!adoption.statuses.is_empty()).then_some(adoption);
    }
    Ok(())
}

async fn record_migrations(
    db: &mut dyn Database,
    layout: &Layout,
    plan: &mut Plan,
) -> Result<(), Error> {
    let mut recorded = Vec::new();
    if layout.table(MIGRATION_TABLE_NAME).kind == TableKind::Managed {
        recorded = db.run("SELECT version FROM TaskMigration").await?.concat();
    }
    let rows: Vec<_> = (1..=VERSION)
        .zip(MIGRATIONS)
        .filter(|(version, _)| !recorded.contains(&version.to_string()))
        .map(|(version, migration)| {
            format!("({version}, '{}', {})", migration.name, plan.dialect.now)
        })
        .collect();
    if !rows.is_empty() {
        let columns = ["version", "name", "appliedAt"];
        plan.statements.push((plan.dialect.replace)(
            MIGRATION_TABLE_NAME,
            &columns,
            &rows.join(",\n  "),
        ));
    }
    Ok(())
}

/// Reads the layout. Faults are believed only when two reads in a row agree, because another
/// migrator may be changing the tables.
async fn read_layout(db: &mut dyn Database) -> Result<Layout, Error> {
    let dialect = db.dialect();
    let mut seen = Vec::new();
    loop {
        let layout = (dialect.compare_layout)(&db.run(&(dialect.layout_query)()).await?);
        let faults = layout.all_faults();
        if faults.is_empty() || faults == seen {
            return Ok(layout);
        }
        seen = faults;
        tokio::time::sleep(RECHECK_DELAY).await;
    }
}

async fn read_settings(db: &mut dyn Database, layout: &Layout) -> Result<Settings, Error> {
    if layout.table(SETTINGS).kind != TableKind::Managed {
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
        (_, Some(zone)) if zone != Offset::UTC && !db.dialect().has_column_zone => {
            Err(Error::ZoneNotUsed)
        }
        (None, None) => match db.utc_offset().await? {
            Offset::UTC => Ok(Offset::UTC),
            clock => Err(Error::ZoneNeeded { clock }),
        },
        (Some(recorded), Some(zone)) if recorded != zone => {
            // Changing the zone would shift the times of all existing tasks.
            let has_tasks = layout.table(TASK).kind == TableKind::Managed
                && db.value("SELECT 1 FROM Task LIMIT 1").await?.is_some();
            if has_tasks {
                check_zone(recorded, configured)?;
            }
            Ok(zone)
        }
        (_, Some(zone)) | (Some(zone), None) => Ok(zone),
    }
}
