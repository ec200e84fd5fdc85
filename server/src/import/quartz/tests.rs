//! Tests of importing Quartz's triggers. The suite compares the usual ones with Quartz itself.

use jiff::Timestamp;
use taskbell_backends::store::admin::{
    QuartzJob, QuartzKey, QuartzRows, QuartzSchedule, QuartzTrigger,
};

use super::read;
use crate::import::{ImportOptions, Plan, Timing, note_keys, setup};

const MINUTE: i64 = 60_000;

fn key(text: &str) -> QuartzKey {
    let (group, name) = text.split_once('/').unwrap_or(("DEFAULT", text));
    QuartzKey { group: group.into(), name: name.into() }
}

fn in_minutes(minutes: i64) -> i64 {
    setup().now.as_millisecond() + minutes * MINUTE
}

fn job(name: &str, class: &str) -> QuartzJob {
    QuartzJob { key: key(name), class: class.into(), is_nonconcurrent: true, ..Default::default() }
}

/// A trigger that first fires in a minute, and repeats every ten.
fn simple(repeats: i64, misfire: i64) -> QuartzTrigger {
    QuartzTrigger {
        key: key("a"),
        job: key("a"),
        description: String::new(),
        state: "WAITING".into(),
        calendar: String::new(),
        next_millis: in_minutes(1),
        start_millis: in_minutes(1),
        end_millis: 0,
        priority: 5,
        misfire,
        data: Vec::new(),
        schedule: QuartzSchedule::Simple { repeats, interval_millis: 10 * MINUTE, times_fired: 0 },
    }
}

fn with_schedule(schedule: QuartzSchedule) -> QuartzTrigger {
    QuartzTrigger { schedule, ..simple(0, 0) }
}

fn cron(expression: &str) -> QuartzTrigger {
    with_schedule(QuartzSchedule::Cron { expression: expression.into(), zone: "UTC".into() })
}

/// Imports one trigger, with `--start` in this many minutes. Leaves out the note about the class.
fn plan(trigger: QuartzTrigger, start: Option<i64>) -> Plan {
    let rows =
        QuartzRows { jobs: vec![job("a", "A")], triggers: vec![trigger], ..Default::default() };
    let start = start.map(|minutes| Timestamp::from_millisecond(in_minutes(minutes)).unwrap());
    let mut plan = read(&rows, &ImportOptions { start, ..setup() });
    plan.notes.retain(|note| note.setting != "class");
    plan
}

fn options(plan: &Plan) -> String {
    let options = plan.jobs[0].definition.options.as_ref().unwrap().replace(['"', '{', '}'], "");
    options.replace("failover:false,max_attempts:1", "").trim_matches(',').into()
}

#[test]
fn each_misfire_instruction_has_its_policy_and_end() {
    let (count, end) = ("max_rounds:3", "until:2030-01-01T00:22:00Z");
    for (repeats, instruction, expected) in [
        (0, -1, String::new()),
        (0, 0, String::new()),
        (0, 3, String::new()),
        (0, 4, "expires_after:1m".into()),
        (-1, -1, "misfire:all".into()),
        (-1, 0, "misfire:skip".into()),
        (-1, 2, "misfire:once".into()),
        (2, -1, format!("{count},misfire:all")),
        (2, 0, format!("{count},misfire:once")),
        (2, 1, format!("misfire:once,{end}")),
        (2, 2, format!("{count},misfire:once")),
        (2, 3, format!("misfire:once,{end}")),
        (2, 4, format!("misfire:skip,{end}")),
        (2, 5, format!("misfire:skip,{end}")),
    ] {
        let plan = plan(simple(repeats, instruction), None);
        assert_eq!(options(&plan), expected, "{repeats} {instruction}");
    }
    for (misfire, policy) in [(-1, "all"), (0, "once"), (1, "once"), (2, "skip")] {
        let plan = plan(QuartzTrigger { misfire, ..cron("0 0 3 * * ?") }, None);
        assert_eq!(options(&plan), format!("misfire:{policy}"));
    }
    assert_eq!(note_keys(&plan(simple(2, 6), None).errors), ["trigger a: MISFIRE_INSTR"]);
}

#[test]
fn what_quartz_fires_before_the_start_does_not_run_again() {
    let later = plan(simple(2, 2), Some(11));
    assert_eq!(options(&later), "max_rounds:2,misfire:once");
    assert_eq!(later.jobs[0].definition.at.unwrap().as_millisecond(), in_minutes(11));
    for (repeats, setting) in [(0, "NEXT_FIRE_TIME"), (2, "REPEAT_COUNT")] {
        let done = plan(simple(repeats, 2), Some(22));
        assert!(done.jobs.is_empty());
        assert_eq!(note_keys(&done.notes), [format!("trigger a: {setting}")]);
    }
    let paused = plan(QuartzTrigger { state: "PAUSED".into(), ..simple(0, 0) }, Some(22));
    assert_eq!(paused.jobs[0].definition.at.unwrap().as_millisecond(), in_minutes(22));
}

#[test]
fn an_overdue_one_shot_runs_and_an_overdue_cron_is_noted() {
    let overdue = |trigger| plan(QuartzTrigger { next_millis: in_minutes(-9), ..trigger }, None);
    assert_eq!(
        overdue(simple(0, 0)).jobs[0].definition.at.unwrap().as_millisecond(),
        in_minutes(-9)
    );
    assert_eq!(note_keys(&overdue(cron("0 0 3 * * ?")).notes), ["trigger a: NEXT_FIRE_TIME"]);
}

#[test]
fn a_trigger_that_ends_before_its_next_time_runs_on_request() {
    let plan = plan(QuartzTrigger { end_millis: in_minutes(5), ..cron("0 0 3 * * ?") }, None);
    assert_eq!((&plan.jobs[0].timing, options(&plan).as_str()), (&Timing::OnRequest, ""));
    assert_eq!(note_keys(&plan.notes), ["trigger a: cron"]);
}

#[test]
fn a_row_that_cannot_be_a_task_is_an_error_or_is_listed() {
    let every = |interval_millis| {
        with_schedule(QuartzSchedule::Simple { repeats: -1, interval_millis, times_fired: 0 })
    };
    for (trigger, setting) in [
        (every(50), "cron"),
        (every(0), "REPEAT_INTERVAL"),
        (QuartzTrigger { state: "NEW".into(), ..every(500) }, "TRIGGER_STATE"),
        (QuartzTrigger { data: br"key=\uZZZZ".into(), ..every(500) }, "JOB_DATA"),
        (QuartzTrigger { next_millis: i64::MAX, ..every(500) }, "NEXT_FIRE_TIME"),
    ] {
        assert_eq!(note_keys(&plan(trigger, None).errors), [format!("trigger a: {setting}")]);
    }
    let jobless = plan(QuartzTrigger { job: QuartzKey::default(), ..every(500) }, None);
    assert_eq!(note_keys(&jobless.notes), ["job a: IS_DURABLE", "trigger a: JOB_NAME"]);
}

#[test]
fn ids_name_the_job_and_stay_unique() {
    let generated = "6da64b5bd2ee-0f0e0d0c-1111-4222-8333-0123456789ab";
    let long = "长".repeat(190);
    let jobs = [("g/a", "x.Run"), (generated, "x.Mail$Send"), (&long, "y.Run")];
    let triggers = [
        ("g/a", "g/a"),
        ("g/a", "g/night"),
        ("g/a", "order-7/a"),
        ("g/a", "g/twin"),
        ("g/a", "twin"),
        (generated, generated),
        (&long, &format!("{long}1")),
        (&long, &format!("{long}2")),
    ];
    let trigger = |(job, own)| QuartzTrigger { job: key(job), key: key(own), ..simple(0, 0) };
    let rows = QuartzRows {
        jobs: jobs.map(|(name, class)| job(name, class)).into(),
        triggers: triggers.map(trigger).into(),
        ..Default::default()
    };
    let plan = read(&rows, &setup());
    assert!(plan.errors.is_empty(), "{:?}", plan.errors);
    let tasks = plan.jobs.iter().map(|job| format!("{:.18} {}", job.id, job.definition.task_type));
    let tasks: Vec<_> = tasks.collect();
    assert_eq!(tasks.len(), triggers.len());
    assert_eq!(tasks[0], "Send-0123456789ab: Send");
    assert_eq!(
        [&tasks[4], &tasks[5], &tasks[7]],
        ["g.a x.Run", "g.a:night x.Run", "g.a:order-7.a x.Run"]
    );
    assert!(tasks[3].starts_with("g.a:twin-") && tasks[6].starts_with("g.a:twin-"), "{tasks:?}");
}
