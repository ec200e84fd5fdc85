//! Tests of importing crontabs.

use super::{Owner, read};
use crate::import::{Handler, Plan, Timing, note_keys, setup};

fn users(text: &str) -> Plan {
    read(text, Owner::User("ops"), &setup())
}

fn ids(plan: &Plan) -> Vec<&str> {
    let mut ids: Vec<_> = plan.jobs.iter().map(|job| job.id.as_str()).collect();
    ids.sort();
    ids
}

#[test]
fn ids_ignore_line_order_spacing_and_a_unique_commands_schedule() {
    let lines =
        ["0 1 * * * a.sh", "0 2 * * * a.sh", "@daily cd /srv && nice php bin/Sync.php -p x"];
    let plan = users(&lines.join("\n"));
    let shuffled = format!(" {}\r\n#\r0\t2  * * *\ta.sh \n{}", lines[2], lines[0]);
    assert_eq!(ids(&plan), ids(&users(&shuffled.replace("@daily", "@hourly"))));
    assert_eq!((ids(&plan).len(), plan.handlers.len()), (3, 2));
    assert!(ids(&plan)[2].starts_with("sync-"), "{plan:?}");
}

#[test]
fn a_variable_applies_to_the_lines_below_it() {
    let plan = users(
        "DB = 'a b'\nTZ=UTC\n@daily dump\nCRON_TZ=\"Asia/Tokyo\"\nRANDOM_DELAY=5\nDB=c\n@daily dump\n\
         CRON_TZ=\nMAILTO=\"\"\nMAILTO=ops\n@reboot up\n@daily dump",
    );
    let zones: Vec<_> = plan.jobs.iter().flat_map(|job| job.definition.time_zone.clone()).collect();
    assert_eq!(zones, ["Europe/Paris", "Asia/Tokyo", "Europe/Paris"]);
    assert!(plan.jobs[1].definition.options.as_ref().unwrap().contains(r#""jitter":"5m""#));
    let handlers = format!("{:?}", plan.handlers);
    assert!(plan.handlers.len() == 2 && handlers.contains(r#""DB=a b", "TZ=UTC""#), "{handlers}");
    let notes =
        ["line 10: MAILTO", "line 3: TZ", "line 7: CRON_TZ", "line 11: @reboot", "line 12: TZ"];
    assert_eq!(note_keys(&plan.notes), notes);
}

#[test]
fn the_system_form_has_a_user_and_a_percent_sign_starts_the_input() {
    let plan = read(r"-0 1 * * * backup mail -s \%d\n%one%100\%", Owner::OnEachLine, &setup());
    let Some(Handler::Command { command, user, env }) = plan.handlers.values().next() else {
        panic!()
    };
    assert_eq!(command[4..], [r"mail -s %d\n"]);
    assert_eq!(env[..], ["TASKBELL_INPUT=one\n100%\n"]);
    assert_eq!(user.as_deref(), Some("backup"));
    let plan = read("@daily /bin/x y", Owner::OnEachLine, &setup());
    assert_eq!(note_keys(&plan.errors), ["line 1: user"]);
}

#[test]
fn an_ambiguous_line_is_an_error_that_hides_the_command() {
    for (text, error) in [
        ("export KEY=hunter2", "line 1: job"),
        ("hunter2 -h db -u app -e purge", "line 1: job"),
        ("0 0 1 * * * hunter2", "line 1: cron"),
        ("0 0 6 * * MON-FRI hunter2", "line 1: cron"),
        ("61 * * * * hunter2", "line 1: cron"),
        ("@daily root hunter2", "line 1: user"),
        ("CRON_TZ=UTC 0 1 * * * hunter2", "line 1: CRON_TZ"),
        ("CRON_TZ=GMT+8\n@daily hunter2", "line 2: CRON_TZ"),
    ] {
        let plan = users(text);
        assert_eq!(note_keys(&plan.errors).last().map(String::as_str), Some(error), "{text}");
        assert!(plan.jobs.is_empty() && plan.notes.is_empty(), "{plan:?}");
        assert!(!format!("{plan:?}").to_lowercase().contains("hunter2"), "{plan:?}");
    }
}

#[test]
fn an_id_holds_no_part_of_a_password() {
    for command in [
        "PGPASSWORD='a&hunter2' /usr/bin/dump db",
        r#"KEY="a\" hunter2" dump"#,
        r"KEY=a\;hunter2 dump # hunter2.sh",
        "sh -c 'load -phunter2 < dump.sh'",
    ] {
        assert!(ids(&users(&format!("@daily {command}")))[0].starts_with("dump-"), "{command}");
    }
}

#[test]
fn a_run_waits_for_background_processes() {
    for (line, waits) in [
        ("job >/dev/null 2>&1 &", true),
        ("job &> log", true),
        ("a && curl 'h?a=1&b=2' >&2 # this & that", false),
    ] {
        let plan = users(&format!("@daily {line}"));
        assert_eq!(format!("{:?}", plan.handlers).contains("trap wait EXIT"), waits, "{line}");
        assert_eq!(note_keys(&plan.notes) == ["line 1: &"], waits, "{line}");
    }
}

#[test]
fn schedules_that_cron_misreads_are_imported_paused() {
    let arrives_paused = |cron: &str| {
        let plan = users(&format!("{cron} job"));
        assert_eq!(plan.jobs[0].is_disabled, note_keys(&plan.notes) == ["line 1: cron"], "{cron}");
        plan.jobs[0].is_disabled
    };
    for cron in ["0 22-2 * * *", "0/5 * * * *", "0 0 L * *", "0 0 * * 5#3", "0 0 * * fri-mon"] {
        assert!(arrives_paused(cron), "{cron}");
    }
    for cron in ["*/60 0-23/2 1,15 Jul sun-wed", "05 4 * * 1-7", "@weekly"] {
        assert!(!arrives_paused(cron), "{cron}");
    }
}

#[test]
fn a_date_that_never_comes_gives_a_task_that_runs_on_request() {
    let plan = users(r"0 0 31 2 * sed 's/\\//-/'");
    assert_eq!(plan.jobs[0].timing, Timing::OnRequest);
    assert_eq!(note_keys(&plan.notes), [r"line 1: \\", "line 1: cron"]);
}

#[test]
fn a_command_runs_as_the_owner_or_a_note_says_that_it_does_not() {
    let owned = users("@daily job");
    let unknown = read("@daily job", Owner::Unknown, &setup());
    assert!(format!("{:?}", owned.handlers).contains(r#"user: Some("ops")"#));
    assert_eq!(note_keys(&unknown.notes), ["crontab: user"]);
    assert_ne!(ids(&owned), ids(&unknown));
}

#[test]
fn reading_stops_at_the_job_limit() {
    let plan = users(&"@daily job\n".repeat(90_000));
    assert!(plan.jobs.is_empty());
    assert_eq!(note_keys(&plan.errors), ["line 1001: jobs"]);
}

#[test]
fn the_format_is_inferred_from_the_lines_unless_it_is_ambiguous() {
    // The expected format for a path that looks like a system crontab's, and for any other path.
    for (commands, expected) in [
        (&["env A=1 job", "cd /srv && job", "$RUN job"][..], ["user", "user"]),
        (&["report --daily", "python3.11 /opt/a.py"], ["user", "user"]),
        (&["php artisan schedule:run"], ["asks", "user"]),
        (&["report daily"], ["asks", "user"]),
        (&["backup /data", "cd /srv && job"], ["asks", "user"]),
        (&["backup /var/www", "mytool /srv/x"], ["asks", "asks"]),
        (&["deploy /opt/a.sh", "shop rake mail"], ["system", "asks"]),
        (&["root job", "node /app/a.js"], ["system", "asks"]),
    ] {
        let text =
            String::from_iter(commands.iter().map(|command| format!("0 1 * * * {command}\n")));
        let form = |owner| {
            let plan = read(&text, owner, &setup());
            match (&note_keys(&plan.errors)[..], format!("{:?}", plan.handlers)) {
                ([], handlers) if handlers.contains("user: Some") => "system",
                ([], _) => "user",
                (errors, _) => {
                    assert!(errors == ["crontab: user"] && plan.jobs.is_empty(), "{plan:?}");
                    "asks"
                }
            }
        };
        assert_eq!([Owner::LikelySystem, Owner::Unknown].map(form), expected, "{commands:?}");
    }
    assert_eq!(read("@daily backup /data", Owner::Worker, &setup()).jobs.len(), 1);
    let plan = read("@daily env job\n@daily cd /srv\n@daily $RUN job", Owner::OnEachLine, &setup());
    assert_eq!(note_keys(&plan.errors), ["line 1: user", "line 2: user", "line 3: user"]);
}

#[test]
fn cron_only_syntax_is_rewritten_to_the_same_times() {
    let cron = |line: &str| {
        let mut plan = users(line);
        assert!(
            note_keys(&plan.notes) == ["line 1: cron"] && !plan.jobs[0].is_disabled,
            "{plan:?}"
        );
        plan.jobs.remove(0).definition.cron.unwrap()
    };
    assert_eq!(cron("*/90 1-9/30 */45 * * job"), "*/60 1-9/24 */31 * *");
    let mut minutes = Vec::from_iter((0..40).map(|n| cron(&format!("57~ 3~3 * * * -n job{n}"))));
    minutes.sort();
    minutes.dedup();
    assert_eq!(minutes, ["57 3 * * *", "58 3 * * *", "59 3 * * *"]);
    assert_eq!(ids(&users("@daily -n job")), ids(&users("@daily job")));
}

#[test]
fn a_variable_that_is_set_again_counts_once() {
    let long = format!("A={}\n", "x".repeat(9000));
    assert!(users(&format!("{long}{long}@daily job")).errors.is_empty());
    assert_eq!(note_keys(&users(&format!("{long}B{long}")).errors), ["line 2: variables"]);
}
