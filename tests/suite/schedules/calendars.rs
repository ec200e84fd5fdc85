//! Edits of a calendar that tasks use, with a real server and worker.

use std::time::Duration;

use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{Timestamp, ToSpan};
use serde_json::json;
use taskbell::Calendar;
use taskbell_core::concern::{Expectations, Kind};

use crate::on_each_engine;
use crate::rig::Rig;
use crate::services::Engine;

on_each_engine!(tasks_follow_their_calendar);

impl Rig {
    pub(super) async fn concerned_tasks(&self, kind: Kind) -> Vec<String> {
        let (app, namespace) = (self.app.clone(), self.namespace.clone());
        let expected = Expectations {
            app,
            namespace,
            has_broker: false,
            overdue_after: Duration::from_secs(300),
        };
        let concerns = self.store().await.concerns(&expected).await.unwrap();
        concerns.into_iter().filter(|it| it.kind == kind).flat_map(|it| it.tasks).collect()
    }
}

/// Three days from `first` on, so that midnight may pass during a test.
fn days_off(first: Date) -> Calendar {
    Calendar::new().weekend([]).days_off(first.series(1.day()).take(3))
}

async fn tasks_follow_their_calendar(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (_processes, operator) = (rig.server_and_worker().await, rig.operator().await);
    let today = Offset::UTC.to_datetime(Timestamp::now()).date();
    for name in ["work", "unused"] {
        operator.set_calendar(name, Some(days_off(today))).await.unwrap();
    }
    let options = json!({"calendar": "work", "max_rounds": 1});
    rig.add("often", json!({}), json!({"cronString": "* * * * * ?", "options": options})).await;
    rig.add("far", json!({}), json!({"cronString": "0 0 0 1 1 ? 2090", "options": options})).await;
    rig.until("SELECT DISTINCT outcome FROM TaskHistory", &["skipped"]).await;
    assert_eq!(rig.concerned_tasks(Kind::CalendarEnding).await, ["often", "far"]);

    operator.set_calendar("work", Some(days_off(today + 2.months()))).await.unwrap();
    rig.until_task("often", "3|1").await;
    assert_eq!(rig.concerned_tasks(Kind::CalendarEnding).await, [""; 0]);
}
