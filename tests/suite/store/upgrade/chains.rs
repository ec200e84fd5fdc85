//! A chain that release 0.1.0 left between its parents' rounds.

use jiff::tz::Offset;

use super::restored;
use crate::on_mysql_and_sqlite;
use crate::services::Engine;
use crate::sql::sql;
use crate::support::rig::Rig;

on_mysql_and_sqlite!(a_chain_that_was_waiting_continues);

/// `orders` has run tonight and `refunds` has not. `held` is paused, with both rounds of its parent
/// counted. `last` has counted a round of `early`, whose scheduled time 0.1.0 set to the time when
/// it opened.
const ROWS: &str = r#"
    DELETE FROM Task; DELETE FROM TaskRun; DELETE FROM TaskLink; DELETE FROM TaskControl;
    INSERT INTO Task (id, type, cronString, nextTriggerTime, round, status, options) VALUES
      ('orders', 'job', '0 0 1 4,5 3 ? 2020,2090', '2090-03-04 01:00:00', 2, 0, NULL),
      ('refunds', 'job', '0 0 2 4,5 3 ? 2020,2090', '2020-03-05 02:00:00', 1, 0, NULL),
      ('report', 'job', NULL, '9999-12-31', 1, 0, '{"after": ["orders", "refunds"]}'),
      ('early', 'job', NULL, '9999-12-31', 2, 0, '{"after": "orders"}'),
      ('held', 'job', NULL, '9999-12-31', 1, 2, '{"after": "orders"}'),
      ('last', 'job', NULL, '9999-12-31', 1, 0, '{"after": ["early", "refunds"]}');
    INSERT INTO TaskLink (parentId, childId, ordinal, options, state, succeeded, fresh) VALUES
      ('orders', 'report', 0, '{"after": ["orders", "refunds"]}', 'met', 0, 0),
      ('refunds', 'report', 1, NULL, 'unmet', 0, 0),
      ('orders', 'early', 0, '{"after": "orders"}', 'unmet', 0, 0),
      ('orders', 'held', 0, '{"after": "orders"}', 'unmet', 1, 1),
      ('early', 'last', 0, '{"after": ["early", "refunds"]}', 'met', 0, 0),
      ('refunds', 'last', 1, NULL, 'unmet', 0, 0);
    INSERT INTO TaskHistory
      (taskId, type, round, shard, attempt, outcome, roundId, origin, scheduledAt, endedAt) VALUES
      ('orders', 'job', 0, 0, 1, 'succeeded', 'a', 'schedule', '2020-03-04 01:00:00.000', '2020-03-04'),
      ('refunds', 'job', 0, 0, 1, 'succeeded', 'b', 'schedule', '2020-03-04 02:00:00.000', '2020-03-04'),
      ('orders', 'job', 1, 0, 1, 'succeeded', 'c', 'schedule', '2020-03-05 01:00:00.000', '2020-03-05'),
      ('early', 'job', 1, 0, 1, 'succeeded', 'd', 'after', '2020-03-05 01:00:07.000', '2020-03-05')"#;

async fn a_chain_that_was_waiting_continues(engine: Engine) {
    let db = restored("0.1.0", engine).await;
    sql(&db, ROWS).await;
    let mut rig = Rig::on(db, Offset::UTC).await;
    rig.top_settings = "history_retention = 'forever'".into();
    let _processes = rig.server_and_worker().await;
    rig.sql("UPDATE Task SET status = 0 WHERE id = 'held'").await;
    let rounds = "SELECT round FROM Task WHERE options IS NOT NULL AND status = 0";
    rig.until(rounds, &["2"; 4]).await;
    rig.until("SELECT COUNT(*) FROM TaskLink WHERE fresh <> 0 OR linkedAt IS NULL", &["0"]).await;

    let [one, two] = ["2020-03-05T01:00Z", "2020-03-05T02:00Z"].map(|time| time.parse().ok());
    for (id, first) in [("report", "orders"), ("held", "orders"), ("last", "early")] {
        let [run] = &rig.starts(id)[..] else { panic!("{id} did not run once") };
        let parents = [(first.into(), Some(1), one), ("refunds".into(), Some(1), two)];
        assert_eq!(Some(run.scheduled_at), one);
        assert_eq!(run.parents, parents[..if id == "held" { 1 } else { 2 }]);
    }
    assert!(rig.starts("early").is_empty());
}
