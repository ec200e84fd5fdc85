//! Batches, upserts, and the pieces of SQL that each engine spells in its own way.

use taskbell_backends::store::seam::{Cells, Column, Encode, Kind, Sql, Table, set};

use super::{Fixture, column, memo, memo_names};
use crate::on_each_engine;
use crate::services::Engine;

on_each_engine!(
    batches_insert_update_and_delete_many_rows,
    an_upsert_inserts_once_and_then_updates,
    null_equals_null_only_under_the_null_safe_operator,
    each_part_of_a_union_keeps_its_order_and_limit,
    a_seek_skips_exactly_the_prefix,
    exact_text_ignores_the_collation,
);

const MEMOS: Table =
    Table { name: "TaskMemo", key: &[Column("name", Kind::Short)], values: &["version", "value"] };

fn memo_row(number: u64, version: u64) -> Cells {
    vec![format!("{number:04}").encode(), version.encode(), "{}".encode()]
}

async fn batches_insert_update_and_delete_many_rows(engine: Engine) {
    // More rows than one UPDATE takes.
    const ROWS: u64 = 1200;
    Fixture::new(engine)
        .await
        .run(async |db| {
            db.insert_rows(&MEMOS, (0..ROWS).map(|number| memo_row(number, 0)).collect()).await?;
            // The first row does not change but counts as matched. The last one does not exist.
            let rows = (0..=ROWS).map(|number| memo_row(number, number));
            assert_eq!(db.update_rows(&MEMOS, rows.collect()).await?, ROWS);
            let versions =
                column::<u64>(db, Sql::new("SELECT version FROM TaskMemo ORDER BY name")).await?;
            assert_eq!(versions, Vec::from_iter(0..ROWS));

            let keys = (2..ROWS).map(|number| vec![format!("{number:04}").encode()]);
            db.delete_batch(&MEMOS, keys.collect()).await?;
            assert_eq!(memo_names(db).await?, ["0000", "0001"]);
            Ok(())
        })
        .await;
}

async fn an_upsert_inserts_once_and_then_updates(engine: Engine) {
    Fixture::new(engine)
        .await
        .run(async |db| {
            for version in [1, 2, 2] {
                let update =
                    Sql::update("TaskMemo", [set("version", version)]).then(" WHERE name = ?");
                db.upsert(update.bind("a"), memo("a", version)).await?;
                assert_eq!(
                    column::<u64>(db, Sql::new("SELECT version FROM TaskMemo")).await?,
                    [version]
                );
            }
            Ok(())
        })
        .await;
}

async fn null_equals_null_only_under_the_null_safe_operator(engine: Engine) {
    Fixture::new(engine)
        .await
        .run(async |db| {
            let safe = db.engine.null_safe_equals();
            for (left, operator, right, expected) in [
                (None, safe, None, Some(true)),
                (None, safe, Some("a"), Some(false)),
                (Some("a"), safe, Some("a"), Some(true)),
                (Some("a"), safe, Some("b"), Some(false)),
                (None, "=", None, None),
            ] {
                let sql = Sql::new(format!("SELECT ? {operator} ?")).bind(left).bind(right);
                assert_eq!(
                    column::<Option<bool>>(db, sql).await?,
                    [expected],
                    "{left:?} {operator} {right:?}"
                );
            }
            Ok(())
        })
        .await;
}

async fn each_part_of_a_union_keeps_its_order_and_limit(engine: Engine) {
    Fixture::new(engine)
        .await
        .run(async |db| {
            db.insert_rows(&MEMOS, (1..=3).map(|number| memo_row(number, number)).collect())
                .await?;
            let index = db.engine.force_index("PRIMARY");
            let select = |order| {
                format!("SELECT version FROM TaskMemo {index} ORDER BY name {order} LIMIT 1")
            };
            let sql = Sql::new(db.engine.union_all(&["ASC", "DESC", "DESC"].map(select)));
            let mut versions = column::<u64>(db, sql).await?;
            versions.sort_unstable();
            assert_eq!(versions, [1, 3, 3]);
            Ok(())
        })
        .await;
}

async fn a_seek_skips_exactly_the_prefix(engine: Engine) {
    let rows = [
        ("a", None),
        ("a", None),
        ("a", Some("x")),
        ("a", Some("x")),
        ("a", Some("y")),
        ("b", None),
    ];
    Fixture::new(engine)
        .await
        .run(async |db| {
            for (position, (task_type, canary)) in rows.into_iter().enumerate().rev() {
                let columns = [
                    set("id", position.to_string()),
                    set("type", task_type),
                    set("canaryVersion", canary),
                ];
                db.write(Sql::insert("Task", columns)).await?;
            }
            let order = "ORDER BY typeKey, canaryKey, id";
            for (canary, expected) in [(None, "2345"), (Some("'x'"), "45"), (Some("'y'"), "5")] {
                let past = db.engine.seek_past(&[("typeKey", "'a'")], ("canaryKey", canary), "id");
                let sql = Sql::new(format!("SELECT id FROM Task WHERE {past} {order}"));
                assert_eq!(column::<String>(db, sql).await?.concat(), expected, "{past}");
            }
            let sql = Sql::new(format!("SELECT id FROM Task {order}"));
            assert_eq!(column::<String>(db, sql).await?.concat(), "012345");

            let sql = Sql::new("SELECT id FROM Task ORDER BY canaryVersion, id");
            let expected = if db.engine.sorts_null_last() { "234015" } else { "015234" };
            assert_eq!(column::<String>(db, sql).await?.concat(), expected);
            Ok(())
        })
        .await;
}

async fn exact_text_ignores_the_collation(engine: Engine) {
    Fixture::new(engine)
        .await
        .run(async |db| {
            let exact = db.engine.exact_text("?");
            for (other, expected) in [("e", true), ("E", false), ("é", false), ("e ", false)] {
                let sql = Sql::new(format!("SELECT {exact} = {exact}")).bind("e").bind(other);
                assert_eq!(column::<bool>(db, sql).await?, [expected], "{other:?}");
            }
            Ok(())
        })
        .await;
}
