//! Each type of value comes back as it was sent, as a parameter, as a literal and in a batch.

use jiff::Timestamp;
use jiff::tz::Offset;
use taskbell_backends::store::seam::{CivilTime, Column, Encode, Json, Kind, Sql, Table, set};

use super::{Fixture, column, memo};
use crate::on_each_engine;
use crate::services::Engine;

on_each_engine!(
    times_keep_their_milliseconds,
    the_clock_is_in_utc,
    a_zero_date_is_read_and_written_back,
    booleans_are_written_compared_and_selected,
    awkward_text_survives_every_way_of_sending_it,
    large_integers_and_json_are_exact,
);

const ROUNDS: Table = Table {
    name: "TaskRound",
    key: &[Column("taskId", Kind::TaskId), Column("scheduledAt", Kind::Time)],
    values: &["isManual", "changedAt"],
};

fn round(id: &str, time: Timestamp, is_manual: bool) -> Sql {
    let columns = [
        set("taskId", id),
        set("scheduledAt", time),
        set("isManual", is_manual),
        set("changedAt", time),
    ];
    Sql::insert("TaskRound", columns)
}

async fn times_keep_their_milliseconds(engine: Engine) {
    let times = [
        "1970-01-01T00:00:00Z",
        "2030-01-31T23:59:59.001Z",
        "2030-01-31T23:59:59.999Z",
        "9999-01-01T00:00:00Z",
    ];
    let times: [Timestamp; 4] = times.map(|text| text.parse().unwrap());
    Fixture::new(engine)
        .await
        .run(async |db| {
            for time in times {
                db.write(round("parameter", time, false)).await?;
                let row = vec!["literal".encode(), time.encode(), false.encode(), time.encode()];
                db.insert_rows(&ROUNDS, vec![row]).await?;
            }
            let select = format!("SELECT {} FROM", db.engine.select_time("t.scheduledAt"));
            for id in ["parameter", "literal"] {
                let sql =
                    format!("{select} TaskRound AS t WHERE t.taskId = ? ORDER BY t.scheduledAt");
                assert_eq!(column::<Timestamp>(db, Sql::new(sql).bind(id)).await?, times, "{id}");
            }

            let sql = format!(
                "{select} TaskRound AS t WHERE t.scheduledAt > ? AND t.scheduledAt <= {}",
                db.literal(times[2])
            );
            assert_eq!(column::<Timestamp>(db, Sql::new(sql).bind(times[1])).await?, [times[2]; 2]);

            let sql = format!(
                "{select} {} {} TaskRound AS t ON {}",
                db.engine.batch(ROUNDS.key),
                db.engine.ordered_join(),
                ROUNDS.key_matches()
            );
            let keys = times.iter().map(|time| vec!["literal".encode(), time.encode()]);
            assert_eq!(db.select_batch(sql, keys.collect()).await?.len(), times.len());
            Ok(())
        })
        .await;
}

async fn the_clock_is_in_utc(engine: Engine) {
    Fixture::new(engine)
        .await
        .run(async |db| {
            let before = db.moment().await?.now;
            assert!(before.duration_since(Timestamp::now()).as_secs().abs() < 60, "{before}");
            db.write(round("a", Timestamp::UNIX_EPOCH, false)).await?;
            db.write(Sql::new(format!("UPDATE TaskRound SET changedAt = {}", db.engine.now())))
                .await?;
            let sql = format!("SELECT {} FROM TaskRound", db.engine.select_time("changedAt"));
            let written = db.script_row(sql).await?.time()?;
            assert!((before..=db.moment().await?.now).contains(&written), "{written}");
            Ok(())
        })
        .await;
}

async fn a_zero_date_is_read_and_written_back(engine: Engine) {
    Fixture::new(engine)
        .await
        .run(async |db| {
            db.write(round("a", Timestamp::UNIX_EPOCH, false)).await?;
            let zero = CivilTime("0000-00-00 00:00:00.000".into());
            let written = db.write(Sql::update("TaskRound", [set("changedAt", &zero)])).await;
            if engine == Engine::Postgres {
                // It has no such dates, so the store never reads one.
                assert!(written.unwrap_err().to_string().contains("out of range"));
                return Ok(());
            }
            written?;
            let select = format!("SELECT {} FROM TaskRound", db.engine.select_time("changedAt"));
            let stored: CivilTime = db.script_row(&select).await?.get()?;
            assert_eq!(stored, zero);
            assert_eq!(stored.in_zone(Offset::UTC), None);

            db.script(format!("UPDATE TaskRound SET changedAt = {}", db.literal(stored))).await?;
            assert_eq!(db.script_row(&select).await?.get::<CivilTime>()?, zero);
            Ok(())
        })
        .await;
}

async fn booleans_are_written_compared_and_selected(engine: Engine) {
    Fixture::new(engine)
        .await
        .run(async |db| {
            let time = Timestamp::UNIX_EPOCH;
            db.write(round("a", time, true)).await?;
            db.write(round("b", time, false)).await?;
            let row = |id: &str, flag: bool| {
                vec![id.encode(), time.encode(), flag.encode(), time.encode()]
            };
            db.insert_rows(&ROUNDS, vec![row("c", true), row("d", false)]).await?;

            for expression in [
                "isManual",
                "isManual = TRUE",
                "NOT (isManual = FALSE)",
                "CASE WHEN isManual THEN 1 ELSE 0 END = 1",
            ] {
                let sql = Sql::new(format!("SELECT {expression} FROM TaskRound ORDER BY taskId"));
                assert_eq!(
                    column::<bool>(db, sql).await?,
                    [true, false, true, false],
                    "{expression}"
                );
            }
            let sql = Sql::new("SELECT taskId FROM TaskRound WHERE isManual = ? ORDER BY taskId");
            assert_eq!(column::<String>(db, sql.bind(false)).await?, ["b", "d"]);
            let mut row =
                db.script_row("SELECT (SELECT TRUE FROM TaskRound WHERE taskId = 'z')").await?;
            assert!(!row.flag()?, "NULL reads as false");
            Ok(())
        })
        .await;
}

async fn awkward_text_survives_every_way_of_sending_it(engine: Engine) {
    let texts = [
        "it's",
        "back\\slash\\",
        "\\'",
        "a?b $1",
        "a;b",
        "-- /* x",
        "\"`",
        "%_",
        "a\tb\nc",
        "订单🙂",
    ];
    Fixture::new(engine)
        .await
        .run(async |db| {
            for (version, text) in (1..).zip(texts) {
                db.write(memo(text, version)).await?;
            }
            for text in texts {
                let literal = db.literal(text);
                assert_eq!(db.script_row(format!("SELECT {literal}")).await?.text()?, text);
                // A `?` in the literal must not count as a placeholder.
                let sql = Sql::new(format!(
                    "SELECT name FROM TaskMemo WHERE name = {literal} AND name = ?"
                ));
                assert_eq!(column::<String>(db, sql.bind(text)).await?, [text]);
            }
            let sql = format!(
                "SELECT t.name FROM {} {} TaskMemo AS t ON t.name = j.name ORDER BY t.version",
                db.engine.batch(&[Column("name", Kind::Short)]),
                db.engine.ordered_join()
            );
            let mut rows = db
                .select_batch(sql, texts.iter().map(|text| vec![text.encode()]).collect())
                .await?;
            let found: Vec<_> = rows.iter_mut().map(|row| row.text().unwrap()).collect();
            assert_eq!(found, texts);

            let stored = if engine == Engine::Postgres { "a\u{fffd}b" } else { "a\0b" };
            assert_eq!(
                db.script_row(format!("SELECT {}", db.literal("a\0b"))).await?.text()?,
                stored
            );
            let sql =
                format!("SELECT j.name FROM {}", db.engine.batch(&[Column("name", Kind::Short)]));
            let names = ["a\0b", "\\u0000"].iter().map(|text| vec![text.encode()]);
            let mut rows = db.select_batch(sql, names.collect()).await?;
            assert_eq!([rows[0].text()?, rows[1].text()?], [stored, "\\u0000"]);
            Ok(())
        })
        .await;
}

async fn large_integers_and_json_are_exact(engine: Engine) {
    Fixture::new(engine)
        .await
        .run(async |db| {
            let large: u64 = (1 << 53) + 1;
            let list = vec!["a\"b".to_owned(), "订".to_owned()];
            let columns = [set("name", "a"), set("version", large), set("value", Json(&list))];
            db.write(Sql::insert("TaskMemo", columns)).await?;
            let mut row = db.script_row("SELECT version, value FROM TaskMemo").await?;
            assert_eq!(row.get::<u64>()?, large);
            assert_eq!(row.get::<Json<Vec<String>>>()?.0, list);
            let sql = format!("SELECT {} FROM TaskMemo", db.engine.select_as_text("SUM(version)"));
            assert_eq!(db.script_row(sql).await?.text()?, large.to_string());
            Ok(())
        })
        .await;
}
