//! Tests of importing XXL-JOB's jobs.

use taskbell_core::name::Name;

use super::{COLUMNS, Row, Table, read};
use crate::import::{Plan, Timing, note_keys, setup};

/// Imports started jobs. Each row lists the `column=value` pairs that differ from the defaults.
fn plan(rows: &[&str], executors: &[&str]) -> Plan {
    let usual = "executor_handler=run;trigger_status=1;job_cron=0 0 3 * * ?";
    let row = |own: &&str| {
        let cells = usual.split(';').chain(own.split(';')).filter_map(|cell| cell.split_once('='));
        Row(cells.map(|(column, value)| (column.to_owned(), value.to_owned())).collect())
    };
    let table =
        Table { columns: COLUMNS.map(String::from).into(), rows: rows.iter().map(row).collect() };
    let executors: Vec<_> = executors.iter().map(|name| Name::fold(name)).collect();
    read(&table, &executors, &setup())
}

#[test]
fn filtering_by_executor_reports_what_is_left_out() {
    let rows = ["id=1;app_name=Billing;child_jobid=2", "id=2;app_name=mail"];
    let plan = plan(&rows, &["billing", "mial"]);
    assert_eq!(note_keys(&plan.notes), ["job 1: child_jobid"]);
    assert_eq!(plan.errors[0].reason, "mial has no jobs; those that have are: billing, mail");
}

#[test]
fn a_jobs_own_zone_wins_and_its_queue_of_triggers_is_not_carried() {
    let rows = [
        "id=1;app_name=a;schedule_timezone=Asia/Tokyo",
        "id=2;app_name=a;executor_block_strategy=SERIAL_EXECUTION",
    ];
    let plan = plan(&rows, &[]);
    let zones: Vec<_> = plan.jobs.iter().flat_map(|job| job.definition.time_zone.clone()).collect();
    assert_eq!(zones, ["Asia/Tokyo", "Europe/Paris"]);
    assert_eq!(note_keys(&plan.notes), ["job 2: executor_block_strategy"]);
}

/// Imports jobs written as `id>children`, where `*` marks a started job. Returns each task as
/// `id<parent`.
fn chains(jobs: &[String]) -> (Plan, Vec<String>) {
    let row = |job: &String| {
        let (id, children) = job.trim_start_matches('*').split_once('>').unwrap();
        let status = u8::from(job.starts_with('*'));
        let schedule = if status == 1 { "" } else { ";job_cron=" };
        format!("id={id};app_name=a;child_jobid={children};trigger_status={status}{schedule}")
    };
    let rows: Vec<_> = jobs.iter().map(row).collect();
    let plan = plan(&rows.iter().map(String::as_str).collect::<Vec<_>>(), &[]);
    let tasks = plan.jobs.iter().map(|job| match &job.timing {
        Timing::After(parent) => format!("{}<{parent}", job.id).replace("xxl-job-", ""),
        _ => job.id.replace("xxl-job-", ""),
    });
    let tasks = tasks.collect();
    (plan, tasks)
}

#[test]
fn a_child_runs_after_each_parent_and_on_its_own_schedule() {
    for (jobs, tasks, notes) in [
        ("*1>3 *2>3 3>", "1 2 3<1 3-after-2<2", &["job 3: one id"][..]),
        ("*1>2,9 *2>", "1 2 2-after-1<1", &["job 2: one id", "job 1: child_jobid"]),
        (
            "*1>2 *2>3 3>",
            "1 2 2-after-1<1 3<2 3-after-2-after-1<2-after-1",
            &["job 2: one id", "job 3: one id"],
        ),
        ("*1>2 2>3 3>2", "1 2<1 3<2", &["job 2: child_jobid of 3"]),
        ("1>2 2>1", "1 2<1", &["job 1: child_jobid of 2"]),
    ] {
        let (plan, made) = chains(&Vec::from_iter(jobs.split(' ').map(String::from)));
        assert_eq!(made.join(" "), tasks, "{jobs}");
        assert_eq!(note_keys(&plan.notes), notes, "{jobs}");
        for job in &plan.jobs {
            let first = job.id.split("-after-").next().unwrap();
            let has_others =
                plan.jobs.iter().any(|other| other.id.starts_with(&format!("{first}-")));
            assert_eq!(job.definition.mutex.as_deref(), has_others.then_some(first), "{jobs}");
        }
    }
}

#[test]
fn chains_that_multiply_are_cut_and_listed() {
    let jobs = (1..=40).map(|id| format!("*{id}>{},{}", id + 1, id + 2));
    let (plan, tasks) = chains(&jobs.collect::<Vec<_>>());
    assert!(plan.errors.is_empty() && tasks.len() <= 40 * 20, "{:?}", plan.errors);
    assert!(note_keys(&plan.notes).contains(&"job 40: child_jobid of 39".into()));
}

#[test]
fn a_row_keeps_its_name_schedule_and_block_strategy() {
    let row = "id=1;app_name=a;name=对账;job_cron=0/5 0/0 * ? * MON/2;\
               executor_block_strategy=DISCARD_LATER";
    let plan = plan(&[row], &[]);
    let task = &plan.jobs[0].definition;
    assert_eq!(task.cron.as_deref(), Some("0/5 0 * ? * MON"));
    let options = task.options.as_ref().unwrap();
    assert!(options.contains("对账") && options.contains(r#""misfire_after":"1s""#), "{options}");
    assert_eq!(note_keys(&plan.notes), ["job 1: cron"]);
}

#[test]
fn a_childs_id_is_a_number_and_an_unknown_one_is_noted() {
    let rows = ["id=1;app_name=a;child_jobid=06,7", "id=6;app_name=a;trigger_status=0"];
    let plan = plan(&rows, &[]);
    assert!(matches!(&plan.jobs[1].timing, Timing::After(parent) if parent.ends_with("job-1")));
    assert!(plan.notes.iter().any(|note| note.reason == "there is no job 7 to start"), "{plan:?}");
}
