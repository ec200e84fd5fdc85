//! How `taskbell migrate` chooses its databases and the time zone of their columns.

use jiff::tz::Offset;
use url::Url;

use super::{EAST, sql, start_up};
use crate::process::{taskbell, taskbell_with};
use crate::services::{Database, Engine};

#[tokio::test]
async fn every_app_is_migrated_though_one_fails() {
    let (blog, shop) =
        (Database::empty(Engine::Sqlite).await, Database::empty(Engine::MySql).await);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("taskbell.toml");
    let text = format!(
        "[apps.astray]\ndatabase_url = 'sqlite://{}/absent/a.db'\n\
         [apps.blog]\ndatabase_url = '{}'\n\
         [apps.shop]\ndatabase_url = '{}'\ncolumn_time_zone = '+08:00'",
        folder.path().display(),
        blog.url,
        shop.url,
    );
    std::fs::write(&path, text).unwrap();
    let config = ["migrate", "--config", path.to_str().unwrap()];
    let with = async |flags: &[&str]| taskbell(&[&config, flags].concat()).await;

    assert!(with(&["--print-sql"]).await.stderr.contains("--app"));
    assert!(with(&["--column-time-zone", "-05:00"]).await.stderr.contains("apps.shop"));
    assert!(with(&["--database-url", &blog.url]).await.stderr.contains("not both"));
    assert_eq!(
        with(&["--app", "Blog"]).await.stdout,
        "app blog: migrated; times in Task are UTC\n"
    );
    assert!(start_up(&shop).await.is_err());

    let all = with(&["--yes"]).await;
    assert!(!all.status.success() && all.stderr.contains("app astray: database_url"), "{all:?}");
    assert_eq!(start_up(&shop).await.unwrap(), EAST);
}

#[tokio::test]
async fn a_flag_wins_over_a_variable() {
    let (a, b) = (Database::empty(Engine::Sqlite).await, Database::empty(Engine::Sqlite).await);
    let variables = [("TASKBELL_DATABASE_URL", &*b.url), ("TASKBELL_CONFIG", "absent.toml")];
    taskbell_with(&["migrate", "--database-url", &a.url], &variables).await;
    let by_config = taskbell_with(&["migrate", "--config", "other.toml"], &variables).await;
    assert!(by_config.stderr.contains("other.toml"), "{by_config:?}");
    assert!(start_up(&a).await.is_ok() && start_up(&b).await.is_err());

    taskbell_with(&["migrate"], &variables[..1]).await;
    assert_eq!(start_up(&b).await.unwrap(), Offset::UTC);
}

#[tokio::test]
async fn the_zone_is_asked_for_once_where_now_is_not_utc() {
    let db = Database::empty(Engine::MySql).await;
    let separator = if db.url.contains('?') { '&' } else { '?' };
    let url = format!("{}{separator}timezone=+08:00", db.url);
    let migrate = ["migrate", "--yes", "--database-url", &url];

    let asked = taskbell(&migrate).await;
    assert!(asked.stderr.contains("column_time_zone") && asked.stderr.contains("\"+08:00\""));
    assert!(!asked.status.success() && sql(&db, "SHOW TABLES").await.is_empty());

    taskbell(&[&migrate[..], &["--column-time-zone", "GMT+8"]].concat()).await;
    assert!(taskbell(&migrate).await.status.success());
    assert_eq!(start_up(&db).await.unwrap(), EAST);
}

#[tokio::test]
async fn an_error_names_the_setting_and_never_the_password() {
    let db = Database::empty(Engine::MySql).await;
    let mut url = Url::parse(&db.url).unwrap();
    url.set_password(Some("hunter2")).unwrap();
    for (args, cause) in [
        (&["migrate", "--database-url", url.as_str()][..], "database_url: cannot connect"),
        (&["migrate", url.as_str()], "--database-url"),
        (&["migrate"], "--database-url"),
    ] {
        let output = taskbell(args).await;
        assert!(!output.status.success() && output.stderr.contains(cause), "{output:?}");
        assert!(!format!("{output:?}").contains("hunter2"), "{output:?}");
    }
}
