//! `taskbell cron next`. The dialects themselves are tested in `core`.

use jiff::Timestamp;

use crate::process::{Output, taskbell};

async fn next(args: &[&str]) -> Output {
    taskbell(&[&["cron", "next"], args].concat()).await
}

async fn instants(args: &[&str]) -> Vec<String> {
    let output = next(&[args, &["--json"]].concat()).await;
    assert!(output.status.success(), "{output:?}");
    serde_json::from_str(&output.stdout).unwrap()
}

#[tokio::test]
async fn times_are_shown_in_the_zone_and_in_utc() {
    let zone = "--zone=America/New_York";
    let output = next(&["30 2 * * *", zone, "--after=2030-03-09T12:00:00Z", "--count=2"]).await;
    assert_eq!(
        output.stdout,
        "Sun 2030-03-10 03:00:00 -04:00  2030-03-10T07:00:00Z\n\
         Mon 2030-03-11 02:30:00 -04:00  2030-03-11T06:30:00Z\n"
    );
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[tokio::test]
async fn by_default_five_times_from_now_are_shown() {
    let before = Timestamp::now();
    let times = instants(&["@daily"]).await;
    assert_eq!(times.len(), 5);
    assert!(times.iter().all(|time| time.ends_with("T00:00:00Z")), "{times:?}");
    assert!(times[0].parse::<Timestamp>().unwrap() > before);
}

#[tokio::test]
async fn a_start_without_an_offset_is_in_the_zone() {
    for (after, expected) in [
        ("2030-01-01T10:00:00Z", "2030-01-01T14:00:00Z"),
        ("2030-01-01 10:00", "2030-01-02T14:00:00Z"),
        ("2030-01-01", "2030-01-01T14:00:00Z"),
    ] {
        let args = ["0 0 9 * * ?", "--zone", "-05:00", "--after", after, "--count", "1"];
        assert_eq!(instants(&args).await, [expected], "{after}");
    }
}

#[tokio::test]
async fn an_interval_counts_from_the_start() {
    for interval in ["@every 90s", "@delay 1m 30s"] {
        let times = instants(&[interval, "--after=2030-01-01T00:00:10Z", "--count=2"]).await;
        assert_eq!(times, ["2030-01-01T00:01:40Z", "2030-01-01T00:03:10Z"], "{interval}");
    }
}

#[tokio::test]
async fn an_expression_with_no_more_fire_times_is_reported() {
    let output = next(&["0 0 0 30 2 ?", "--json"]).await;
    assert_eq!((output.status.code(), output.stdout.as_str()), (Some(0), "[]\n"));
    assert!(output.stderr.contains("never fires"), "{output:?}");

    let output = next(&["0 0 0 1 1 ? 2031", "--after", "2030-01-01"]).await;
    assert_eq!(output.stdout.lines().count(), 1);
    assert!(output.stderr.contains("never fires after 2031-01-01T00:00:00Z"), "{output:?}");
}

#[tokio::test]
async fn an_invalid_argument_is_explained() {
    for (args, cause) in [
        (&["0 0 25 * * ?"][..], "hour field"),
        (&["@every 90"], "@every: \"90\" is not a duration with a unit"),
        (&["0", "3", "README.md", "docs"], "in quotes"),
        (&["@daily", "--zone", "Asia/Beijing"], "did you mean \"Asia/Shanghai\""),
        (&["@daily", "--after", "01/02/2030"], "--after: \"01/02/2030\" is not a time"),
        (&["@daily", "--count", "0"], "--count"),
    ] {
        let output = next(args).await;
        assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
        assert!(output.stderr.contains(cause), "{output:?}");
    }
}

#[tokio::test]
async fn a_numeric_weekday_in_six_fields_is_explained() {
    let output = next(&["0 0 6 ? * 1", "--after=2030/1/1", "--count=1"]).await;
    assert!(output.stdout.starts_with("Sun 2030-01-06 06:00:00"), "{output:?}");
    assert!(
        output.stderr.contains("means Sunday") && output.stderr.contains("Spring"),
        "{output:?}"
    );
}
