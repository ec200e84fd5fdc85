//! The cost of finding an edited schedule, with few and with many tasks.
//!
//! `TASKBELL_TEST_SCHEDULES` gives two other sizes, as `2000,1000000`. A tenth of the tasks recur.

use std::time::{Duration, Instant};

use super::CostCounter;
use super::growth::{Services, compare, numbers};

const EDITS: usize = 5;

#[tokio::test]
async fn an_edited_schedule_is_found_without_a_scan() {
    let (services, sizes) = Services::for_sizes("TASKBELL_TEST_SCHEDULES", [1000, 8000], None);
    let (mut polls, mut edits) = (Vec::new(), Vec::new());
    for size in sizes {
        let rig = services.rig(&None).await;
        rig.sql(&format!(
            "INSERT INTO Task (id, type, cronString, nextTriggerTime) SELECT LPAD(n, 7, '0'), 'job', \
             IF(n % 10 = 0, '0 0 0 1 1 ? 2090', NULL), '2090-01-01' FROM {} ORDER BY n",
            numbers(size),
        ))
        .await;
        let (store, mut counter) = (rig.store().await, CostCounter::new(&rig.db).await);
        let poll = async || {
            let groups = Vec::from_iter(
                store.runs().due_work().await.unwrap().due.into_iter().map(|group| (group, 0)),
            );
            if groups.is_empty() {
                0
            } else {
                store.runs().open_rounds(&groups).await.unwrap().rows
            }
        };
        let (began, mut checked) = (Instant::now(), 0);
        while let rows @ 1.. = poll().await {
            checked += rows;
        }
        assert_eq!(checked, size / 10, "only recurring tasks are checked");
        println!("the first check of {checked} recurring tasks took {:.1?}", began.elapsed());
        polls.push((size, counter.cost_of(poll()).await.1, 1));

        let edit = |number: usize| {
            let id = format!("WHERE id = '{:07}'", size / 2 + 10 * number);
            let update = format!("UPDATE Task SET cronString = '0 0 0 1 1 ? 2080' {id}");
            (update, format!("SELECT YEAR(nextTriggerTime) FROM Task {id}"))
        };
        rig.sql(&edit(0).0).await;
        let (rows, cost) = counter.cost_of(poll()).await;
        assert_eq!((rows, rig.sql(&edit(0).1).await), (1, vec!["2080".into()]));
        edits.push((size, cost, 1));

        if std::env::var("TASKBELL_TEST_SCHEDULES").is_ok() {
            let _server = rig.server().await;
            for (update, year) in (1..=EDITS).map(edit) {
                // Wait until the server has slowed to its longest poll interval.
                tokio::time::sleep(Duration::from_millis(3000 + fastrand::u64(..1000))).await;
                rig.sql(&update).await;
                let began = Instant::now();
                rig.until(&year, &["2080"]).await;
                println!("an edit among {size} tasks was in force after {:.2?}", began.elapsed());
            }
        }
    }
    compare("a poll", &None, &polls);
    compare("a poll that finds an edit", &None, &edits);
}
