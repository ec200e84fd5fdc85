//! Tests of importing ElasticJob's configuration.

use super::read;
use crate::import::spring::{Document, Properties, active_profiles};
use crate::import::{Handler, Plan, Timing, note_keys, setup};

/// Imports lines of `key=value`. `J` abbreviates one job's prefix, and `---` separates documents.
fn plan(text: &str, chosen: &[&str]) -> Plan {
    let entry = |line: &str| {
        let (key, value) = line.trim().split_once('=')?;
        Some((key.replace("J.", "elasticjob.jobs.myJob."), value.to_owned()))
    };
    let document =
        |text: &str| Document { file: "f".into(), entries: text.lines().flat_map(entry).collect() };
    let (files, set) = text.split_once("--set").unwrap_or((text, ""));
    let mut documents: Vec<_> = files.split("---").map(document).collect();
    documents.push(Document::of_overrides(document(set).entries));
    let chosen: Vec<_> = chosen.iter().map(|name| name.to_string()).collect();
    let profiles = active_profiles(&documents, &chosen).unwrap();
    read(&Properties::of(&documents, &profiles).unwrap(), &[], &setup())
}

#[test]
fn profiles_choose_among_documents() {
    let text =
        "spring.profiles.active=${STAGE:dev}\nspring.profiles.group.live[0]=eu\nJ.cron=@daily
        ---\nspring.profiles=dev,test\nJ.cron=@hourly
        ---\nspring.config.activate.onProfile=eu & !test\nJ.cron=@weekly";
    for (chosen, cron) in [
        (&[][..], "@hourly"),
        (&["other"], "@daily"),
        (&["live"], "@weekly"),
        (&["live", "test"], "@hourly"),
    ] {
        assert_eq!(plan(text, chosen).jobs[0].timing, Timing::Cron(cron.into()), "{chosen:?}");
    }
    assert_eq!(note_keys(&plan(text, &[]).notes)[0], "f: profile eu & !test");
}

#[test]
fn placeholders_nest_and_a_script_is_split_at_spaces_outside_quotes() {
    let text = r#"which=b\nbin.b-Dir=/opt/my tools\nJ.ELASTIC_JOB_TYPE=script
        J.props[script.command.line]=x
        J.props.script.command.line="${bin.${which}dir}/run"  '' a\b ${none:${other:{"c":1}}}"#;
    let plan = plan(&text.replace(r"\n", "\n"), &[]);
    let command = ["/opt/my tools/run", "", r"a\b", "{c:1}"].map(String::from).to_vec();
    assert_eq!(
        plan.handlers.values().next(),
        Some(&Handler::Command { command, user: None, env: Vec::new() })
    );
    assert_eq!(note_keys(&plan.notes)[1..3], ["myJob: ${none}", "myJob: ${other}"]);
    assert_eq!(plan.jobs[0].definition.at.unwrap().to_string(), "9000-01-01T00:00:00Z");
}

#[test]
fn an_error_names_its_setting() {
    for (text, setting) in [
        ("J.cron=${absent}", "cron"),
        ("a=${a}${a}\nJ.description=${a}", "description"),
        ("J.cron=0 0 25 * * ?", "cron"),
        ("J.elasticJobClass=A\nJ.jobParameter=@build.region@", "job-parameter"),
        ("J.disabled=maybe", "disabled"),
        ("J.elasticJobClass=A\nJ.shardingTotalCount=0", "options"),
        ("J.sync.elasticJobClass=A\nJ.sync.cron=0 0 1 * * ?", "elastic-job-class"),
        ("J.timeZone=CST", "time-zone"),
        ("J.elasticJobType=HTTP\nJ.props.http.url=http://a", "props.http.uri"),
        ("J.elasticJobType=SCRIPT\nJ.props.script.command.line=a 'b", "props.script.command.line"),
    ] {
        let plan = plan(text, &[]);
        assert_eq!(note_keys(&plan.errors), [format!("myJob: {setting}")]);
        assert!(plan.jobs.is_empty() && plan.handlers.is_empty());
    }
}

#[test]
fn elasticjob_defaults_are_imported_or_noted() {
    let http = "J.elasticJobType=HTTP\nJ.props.http.uri=http://a\nJ.props.http.method=GET";
    let options = |text: &str| plan(text, &[]).jobs.remove(0).definition.options.unwrap();
    assert!(options(http).contains(r#""timeout":"5s""#));
    let endless = format!("{http}\nJ.props.http.read.timeout.milliseconds=0");
    assert!(!options(&endless).contains("timeout"));

    let script = "J.elasticJobType=SCRIPT\nJ.props.script.command.line=bin/run.sh";
    let notes = |text: &str| note_keys(&plan(text, &[]).notes);
    assert_eq!(notes(script), ["myJob: overwrite", "myJob: props.script.command.line"]);
    assert_eq!(notes(&format!("{script}\nJ.overwrite=true")), notes(script)[1..]);

    let spaced = plan("J.cron=0 0 1 * * ?\nJ.timeZone=GMT +8", &[]);
    assert_eq!(spaced.jobs[0].definition.time_zone.as_deref(), Some("GMT"));
    assert_eq!(note_keys(&spaced.notes)[0], "myJob: time-zone");
}

#[test]
fn frequent_jobs_get_a_short_misfire_threshold() {
    for (settings, expected) in [
        ("J.cron=0/2 * * * * ?", r#""misfire":"skip","misfire_after":"1s"}"#),
        ("J.cron=0/2 * * * * ?\nJ.misfire=true", r#""misfire":"once","misfire_after":"1s"}"#),
        ("J.cron=0 0,5 9 * * ?", r#""misfire_after":"5s"}"#),
        ("J.cron=0 0 1 * * ?", r#""misfire":"skip"}"#),
        ("J.cron=0/2 * * * * ? 2020", r#""max_attempts":1}"#),
    ] {
        let options = plan(settings, &[]).jobs.remove(0).definition.options.unwrap();
        assert!(options.ends_with(expected), "{settings}: {options}");
    }
}

#[test]
fn the_value_that_spring_would_choose_wins() {
    let documents = "---\nspring.profiles=a\nJ.cron=@daily\n---\nspring.profiles=b\nJ.cron=@hourly";
    let cloud =
        "J.cron=@daily\n---\nspring.config.activate.on-cloud-platform=kubernetes\nJ.cron=@hourly";
    for text in [
        "job-cron=@hourly\nJ.cron=${JOB_CRON:@daily}".into(),
        "jobCron=${JOB_CRON:@daily}\nJ.cron=${jobCron}".into(),
        "J.cron=${my.jobCron:@hourly}\n--set\nMY_JOBCRON=@daily".into(),
        "J.cron=@hourly\n--set\nELASTICJOB_JOBS_MYJOB_CRON=@daily".into(),
        "J.elasticJobClass=A\n--set\nELASTICJOB_JOBS_MYJOB_CRON=@daily".into(),
        format!("spring.profiles.active[0]=b\n{documents}\n--set\nSPRING_PROFILES_ACTIVE=a"),
        format!("spring.profiles.active=b\n---\nspring.profiles.active[0]=a\n{documents}"),
        format!("spring.profiles.include=a\n---\nspring.profiles.include=c\n{documents}"),
        cloud.to_owned(),
    ] {
        let plan = plan(&text, &[]);
        let jobs: Vec<_> = plan.jobs.iter().map(|job| (&*job.id, &job.timing)).collect();
        assert_eq!(jobs, [("myJob", &Timing::Cron("@daily".into()))], "{text}");
    }
    assert_eq!(note_keys(&plan(cloud, &[]).notes)[0], "f: on-cloud-platform");
    let on_cloud = plan(&format!("{cloud}\n--set\nspring.main.cloud-platform=KUBERNETES"), &[]);
    assert_eq!(on_cloud.jobs[0].timing, Timing::Cron("@hourly".into()));
}

#[test]
fn placeholders_cannot_multiply_a_file() {
    let job = |n| {
        let job = format!("elasticjob.jobs.j{n}");
        format!("{job}.elasticJobType=SCRIPT\n{job}.props.script.command.line=${{big}}\n")
    };
    let jobs = String::from_iter((0..400).map(job));
    for (bytes, max_jobs) in [(70_000, 0), (20_000, 215)] {
        let plan = plan(&format!("big={}\n{jobs}", "x".repeat(bytes)), &[]);
        assert!(plan.jobs.len() <= max_jobs, "{}", plan.jobs.len());
        assert!(plan.errors[0].reason.contains("too much text"), "{:?}", plan.errors[0]);
    }
    assert_eq!(plan(&format!("big={}\n{jobs}", "x".repeat(2000)), &[]).jobs.len(), 400);
}

#[test]
fn placeholders_cannot_multiply_a_list() {
    let items = (0..50).map(|n| (format!("list[{n}]"), "${many}".into()));
    let entries = items.chain([("many".into(), "a,".repeat(5000))]).collect();
    let properties = Properties::of(&[Document { file: "f".into(), entries }], &[]).unwrap();
    assert_eq!(properties.list("list").len(), 1000);
}
