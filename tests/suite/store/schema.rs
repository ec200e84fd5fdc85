//! The tables that `taskbell migrate` creates, and how it creates them.

mod adoption;
mod command;
mod differences;
mod servers;
mod sqlite;

use jiff::tz::Offset;
use taskbell_migrations::{
    Error, SCHEMA_QUERY, apply, check, check_zone, is_missing_table, migrate, plan,
};

use crate::process::{Output, taskbell};
use crate::services::{Database, Engine};
use crate::sql::{sql, try_sql};
use crate::{on_each_engine, on_mysql_and_sqlite};

const EAST: Offset = Offset::constant(8);

/// Checks the schema as a process does when it starts.
pub async fn start_up(db: &Database) -> Result<Offset, Error> {
    let rows = match try_sql(db, SCHEMA_QUERY).await {
        Err(error) if is_missing_table(&error) => return Err(Error::Missing),
        rows => rows.unwrap(),
    };
    let pairs = rows.iter().map(|row| row.split_once('|').unwrap());
    check(&pairs.map(|(name, value)| (name.into(), value.into())).collect::<Vec<_>>())
}

pub async fn migrated(engine: Engine) -> Database {
    let db = Database::empty(engine).await;
    migrate(&db.url, Some(Offset::UTC)).await.unwrap();
    db
}

pub async fn migrate_command(db: &Database, flags: &[&str]) -> Output {
    taskbell(
        &[&["migrate", "--database-url", &db.url, "--column-time-zone", "UTC"], flags].concat(),
    )
    .await
}

/// Returns every table's definition, and the recorded migrations and settings.
pub async fn schema(db: &Database) -> Vec<String> {
    let mut schema = sql(db, "SELECT version, name FROM TaskMigration ORDER BY version").await;
    schema.extend(sql(db, "SELECT name, value FROM TaskSetting ORDER BY name").await);
    if db.url.starts_with("sqlite") {
        let objects = "SELECT name, sql FROM sqlite_master WHERE name <> 'Effect' ORDER BY name";
        schema.extend(sql(db, objects).await);
        schema.extend(sql(db, "PRAGMA journal_mode").await);
    } else if db.engine() == Engine::Postgres {
        let objects = "SELECT concat_ws(' ', table_name, ordinal_position, column_name, data_type, \
              is_nullable, column_default, generation_expression) FROM information_schema.columns \
              WHERE table_schema = 'public' \
            UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' \
            UNION ALL SELECT pg_get_functiondef(oid) FROM pg_proc WHERE proname LIKE 'taskbell%' \
            ORDER BY 1";
        schema.extend(sql(db, objects).await);
    } else {
        for table in sql(db, "SHOW TABLES LIKE 'Task%'").await {
            let definition = sql(db, &format!("SHOW CREATE TABLE {table}")).await.concat();
            // MySQL repeats the table's character set on the columns of a table that it copied.
            let definition = definition.replace(" CHARACTER SET utf8mb4", "");
            let words = definition.split(' ').filter(|word| !word.starts_with("AUTO_INCREMENT="));
            schema.push(words.collect::<Vec<_>>().join(" "));
        }
    }
    schema
}

on_each_engine!(
    a_task_needs_only_an_id_and_a_type,
    a_task_is_in_the_lane_of_its_state,
    types_ignore_case_and_values_must_fit,
    a_fencing_token_is_never_given_twice,
    a_process_starts_only_on_a_schema_that_it_can_use,
    concurrent_migrations_do_the_work_once,
    the_apps_own_tables_are_left_alone,
    a_dropped_table_is_made_again,
    the_printed_sql_does_what_migrating_does,
);

on_mysql_and_sqlite!(the_zone_changes_only_while_there_are_no_tasks);

/// A zone for the columns that is not the default, if the engine has one.
fn column_zone(engine: Engine) -> Offset {
    if engine == Engine::Postgres { Offset::UTC } else { EAST }
}

async fn a_task_needs_only_an_id_and_a_type(engine: Engine) {
    let db = migrated(engine).await;
    sql(&db, "INSERT INTO Task (id, type) VALUES ('a', 'report')").await;
    let row = sql(&db, "SELECT * FROM Task").await.concat();
    let mut cells: Vec<_> = row.split('|').collect();
    assert!(cells.remove(7).parse::<jiff::civil::DateTime>().is_ok(), "{row}");
    assert_eq!(cells[..14].join(" "), "a report NULL NULL NULL NULL 0 GMT NULL NULL NULL 0 2 NULL");
    assert_eq!(cells.len(), if engine == Engine::MySql { 15 } else { 38 });
}

async fn a_task_is_in_the_lane_of_its_state(engine: Engine) {
    let db = migrated(engine).await;
    sql(&db, "INSERT INTO Task (id, type, nextTriggerTime) VALUES ('a', 't', '2030-01-01')").await;
    for (edit, lane) in [
        ("priority = 3", "3"),
        ("status = NULL, priority = -7", "0"),
        ("status = 1, priority = 2000000000", "4"),
        ("nextTriggerTime = NULL", "14"),
        ("status = 2", "42"),
        ("status = 3", "NULL"),
        ("status = 5", "45"),
        ("status = 6", "30"),
        ("status = -1", "30"),
        ("status = 0, nextTriggerTime = '2030-01-01', cronString = '@daily'", "14"),
        ("scheduleSeen = scheduleKey", "4"),
        ("schedulePlan = '{\"calendar\":\"c\"}'", "9"),
        ("cronString = '@DAILY'", "14"),
        ("status = 3", "15"),
        ("cronString = '@daily'", "NULL"),
        ("status = 2, openRound = 'r'", "20"),
    ] {
        let found = sql(&db, &format!("UPDATE Task SET {edit}; SELECT lane FROM Task")).await;
        assert_eq!(found, [lane], "{edit}");
    }
}

async fn types_ignore_case_and_values_must_fit(engine: Engine) {
    let db = migrated(engine).await;
    sql(&db, "INSERT INTO Task (id, type) VALUES ('Order-1', 'Report')").await;
    let again = try_sql(&db, "INSERT INTO Task (id, type) VALUES ('Order-1', 'x')").await;
    assert!(again.unwrap_err().as_database_error().unwrap().is_unique_violation());
    let is_postgres = engine == Engine::Postgres;
    let column = if is_postgres { "typeKey" } else { "type" };
    assert_eq!(
        sql(&db, &format!("SELECT id FROM Task WHERE {column} = 'report'")).await,
        ["Order-1"]
    );

    let too_long = format!("'{}'", "v".repeat(21));
    // PostgreSQL names the column's type instead of the column.
    for (column, value, on_postgres) in [
        ("status", "'paused'", "integer"),
        ("round", "3000000000", "integer"),
        ("canaryVersion", &too_long, "character varying(20)"),
        ("nextTriggerTime", "'soon'", "timestamp"),
    ] {
        let error = try_sql(&db, &format!("UPDATE Task SET {column} = {value}")).await.unwrap_err();
        assert!(
            error.to_string().contains(if is_postgres { on_postgres } else { column }),
            "{error}"
        );
    }
}

async fn a_fencing_token_is_never_given_twice(engine: Engine) {
    let db = migrated(engine).await;
    let id = if engine == Engine::Postgres { "DEFAULT" } else { "NULL" };
    let draw = &format!(
        "INSERT INTO TaskToken VALUES ({id}); SELECT id FROM TaskToken; DELETE FROM TaskToken"
    );
    assert_eq!([sql(&db, draw).await, sql(&db, draw).await].concat(), ["1", "2"]);
}

async fn a_process_starts_only_on_a_schema_that_it_can_use(engine: Engine) {
    let db = Database::empty(engine).await;
    let set = async |name: &str, value: &str| {
        sql(&db, &format!("UPDATE TaskSetting SET value = '{value}' WHERE name = '{name}'")).await
    };
    assert!(start_up(&db).await.unwrap_err().to_string().contains("run `taskbell migrate`"));
    migrate(&db.url, Some(column_zone(engine))).await.unwrap();

    set("schema_version", "3").await;
    assert!(start_up(&db).await.unwrap_err().to_string().contains("run `taskbell migrate`"));
    migrate(&db.url, None).await.unwrap();
    assert_eq!(start_up(&db).await.unwrap(), column_zone(engine));

    set("schema_version", "900").await;
    assert!(apply(&db.url, None).await.unwrap().is_empty());
    assert_eq!(start_up(&db).await.unwrap(), column_zone(engine));

    set("oldest_release", "70.2.0").await;
    for error in [start_up(&db).await.unwrap_err(), migrate(&db.url, None).await.unwrap_err()] {
        assert!(error.to_string().contains("needs Taskbell 70.2.0"), "{error}");
    }
}

async fn the_zone_changes_only_while_there_are_no_tasks(engine: Engine) {
    let db = migrated(engine).await;
    migrate(&db.url, Some(EAST)).await.unwrap();
    sql(&db, "INSERT INTO Task (id, type) VALUES ('a', 't')").await;
    let refusal = migrate(&db.url, Some(Offset::UTC)).await.unwrap_err().to_string();
    assert_eq!(start_up(&db).await.unwrap(), EAST);
    assert_eq!(check_zone(EAST, Some(Offset::UTC)).unwrap_err().to_string(), refusal);

    let (_, remedy) = refusal.split_once("run: ").unwrap();
    sql(&db, remedy).await;
    assert_eq!(start_up(&db).await.unwrap(), Offset::UTC);
}

async fn concurrent_migrations_do_the_work_once(engine: Engine) {
    let db = Database::empty(engine).await;
    let mut migrators = tokio::task::JoinSet::new();
    for url in vec![db.url.clone(); 5] {
        migrators.spawn(async move { apply(&url, Some(Offset::UTC)).await.unwrap() });
    }
    assert_eq!(migrators.join_all().await.iter().filter(|done| !done.is_empty()).count(), 1);
    assert_eq!(schema(&db).await, schema(&migrated(engine).await).await);
}

async fn the_apps_own_tables_are_left_alone(engine: Engine) {
    let db = Database::empty(engine).await;
    sql(&db, "CREATE TABLE _sqlx_migrations (version int); CREATE TABLE TaskLock (a int)").await;
    let refusal = migrate(&db.url, Some(column_zone(engine))).await.unwrap_err().to_string();
    assert!(refusal.contains("TaskLock is not Taskbell's"), "{refusal}");
    assert!(is_missing_table(&try_sql(&db, "SELECT 1 FROM TaskMigration").await.unwrap_err()));

    sql(&db, "ALTER TABLE TaskLock RENAME TO OldLock").await;
    migrate(&db.url, Some(column_zone(engine))).await.unwrap();
    assert_eq!(sql(&db, "SELECT COUNT(*) FROM _sqlx_migrations").await, ["0"]);
}

async fn a_dropped_table_is_made_again(engine: Engine) {
    let db = migrated(engine).await;
    let whole = schema(&db).await;
    sql(&db, "DROP TABLE Task; DROP TABLE TaskHistory").await;
    migrate(&db.url, None).await.unwrap();
    assert_eq!(schema(&db).await, whole);
}

async fn the_printed_sql_does_what_migrating_does(engine: Engine) {
    let db = Database::empty(engine).await;
    let printed = migrate_command(&db, &["--print-sql"]).await;
    assert!(matches!(start_up(&db).await, Err(Error::Missing)));
    sql(&db, &printed.stdout).await;
    assert_eq!(schema(&db).await, schema(&migrated(engine).await).await);
    assert!(plan(&db.url, None).await.unwrap().is_empty());
}

#[tokio::test]
async fn both_engines_have_the_same_columns() {
    let on_mysql = "SELECT TABLE_NAME, COLUMN_NAME, IS_NULLABLE = 'NO' OR COLUMN_KEY = 'PRI', \
                    ORDINAL_POSITION FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = DATABASE()";
    let on_sqlite = "SELECT t.name, c.name, c.\"notnull\" OR c.pk, c.cid + 1 \
                     FROM sqlite_master AS t, pragma_table_xinfo(t.name) AS c \
                     WHERE t.type = 'table' AND t.name LIKE 'Task%'";
    let mut mysql = sql(&migrated(Engine::MySql).await, on_mysql).await;
    let mut sqlite = sql(&migrated(Engine::Sqlite).await, on_sqlite).await;
    mysql.sort();
    sqlite.sort();
    assert!(mysql.contains(&"Task|options|0|15".into()));
    assert_eq!(mysql, sqlite);
}
