use taskbell_core::say;

use super::*;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_900_000_000 + second).unwrap()
}

fn state(kind: Kind, count: i64) -> Alert {
    let issue = Issue { count: count as u64, ..Issue::new(kind, "job", say!("trouble")) };
    Alert::new(Some("shop"), &issue, String::new())
}

fn failures(count: i64, last: i64) -> Alert {
    Alert { happened_at: Some(at(last)), ..state(Kind::Failed, count) }
}

fn sent(deferred: &[&str]) -> Delivery {
    Delivery::Sent { alerts: 1, deferred: deferred.iter().map(|it| it.to_string()).collect() }
}

/// Looks each second, and gives the messages tried, as `second:count` or `second:ended`.
fn tried(
    seconds: i64,
    found: impl Fn(i64) -> Option<Alert>,
    is_up: impl Fn(i64) -> bool,
) -> Vec<String> {
    let (mut account, mut tried) = (Account::default(), Vec::new());
    for second in 0..seconds {
        account.observe(found(second).into_iter().collect(), at(second));
        if let Some(message) = account.take(at(second)) {
            let delivery = if is_up(second) { sent(&[]) } else { Delivery::Failed };
            account.sent(&message, &delivery, at(second));
            let count = message.alerts[0].count.to_string();
            tried.push(format!("{second}:{}", if message.is_recovery { "ended" } else { &count }));
        }
    }
    tried
}

#[test]
fn a_burst_of_failures_is_one_message_and_one_recovery() {
    let found = |second: i64| (second < 100).then(|| failures(50 * second.min(20), second.min(20)));
    assert_eq!(tried(1000, found, |_| true), ["25:1000", "105:ended"]);
}

#[test]
fn failures_that_go_on_are_told_less_and_less_often() {
    let found = |second| Some(failures(second, second));
    assert_eq!(tried(2200, found, |_| true), ["30:30", "330:330", "930:930", "2130:2130"]);
}

#[test]
fn a_passing_state_is_not_told_but_a_passing_failure_is() {
    let briefly = |alert: Alert| tried(60, |second| (second < 3).then(|| alert.clone()), |_| true);
    assert_eq!(briefly(state(Kind::Overdue, 1)), [""; 0]);
    assert_eq!(briefly(failures(1, 0)), ["5:1", "9:ended"]);
}

#[test]
fn another_invalid_row_is_news_and_a_longer_queue_is_not() {
    let growing = |kind| tried(999, |second| Some(state(kind, 1 + second / 500)), |_| true);
    assert_eq!(growing(Kind::Invalid), ["5:1", "505:2"]);
    assert_eq!(growing(Kind::NoWorker), ["5:1"]);
}

#[test]
fn an_invalid_row_that_takes_anothers_place_is_news() {
    let row =
        |second: i64| Alert { tasks: vec![(second / 500).to_string()], ..state(Kind::Invalid, 1) };
    assert_eq!(tried(999, |second| Some(row(second)), |_| true), ["5:1", "505:1"]);
}

#[test]
fn servers_that_disagree_do_not_make_it_flap() {
    let found = |second| (second % 3 == 0).then(|| state(Kind::Unreachable, 1));
    assert_eq!(tried(100, found, |_| true), ["6:1"]);
}

#[test]
fn a_channel_that_was_down_hears_what_it_missed_in_order() {
    let found = |second| (second < 10).then(|| state(Kind::NoWorker, 1));
    let all = ["5:1", "7:1", "11:1", "19:1", "35:1", "67:1", "127:1", "131:ended"];
    assert_eq!(tried(300, found, |second| second > 100), all);
}

#[test]
fn a_message_goes_to_a_second_server_only_if_the_first_never_reports() {
    let mut account = Account::default();
    account.observe(vec![failures(1, 0)], at(0));
    assert_eq!([5, 44, 45].map(|second| account.take(at(second)).is_some()), [true, false, true]);
}

#[test]
fn recipients_that_are_deferred_hear_everything_once_and_hold_up_nobody() {
    let (mut account, mut heard) = (Account::default(), Vec::new());
    for second in 0..200 {
        account.observe((second < 10).then(|| failures(1, 0)).into_iter().collect(), at(second));
        let Some(message) = account.take(at(second)) else { continue };
        let to = [("a", 0), ("b", 10), ("c", 60)].into_iter();
        let (up, down): (Vec<_>, Vec<_>) =
            to.filter(|it| message.recipients.include(it.0)).partition(|it| it.1 <= second);
        let down: Vec<_> = down.into_iter().map(|(name, _)| name).collect();
        let delivery = if up.is_empty() { Delivery::Failed } else { sent(&down) };
        account.sent(&message, &delivery, at(second));
        let what = if message.is_recovery { "ended" } else { "failed" };
        heard.extend(up.iter().map(|(name, _)| format!("{second}:{name}:{what}")));
    }
    let expected = "5:a:failed 11:b:failed 15:a:ended 16:b:ended 67:c:failed 71:c:ended";
    assert_eq!((heard.join(" ").as_str(), account.is_empty()), (expected, true));
}

#[test]
fn alerts_that_did_not_fit_or_were_postponed_go_later() {
    let mut account = Account::default();
    account.observe(vec![failures(1, 0), Alert { subject: "z".into(), ..failures(2, 0) }], at(0));
    let first = account.take(at(5)).unwrap();
    account.sent(&first, &Delivery::Postponed(Duration::from_secs(20)), at(5));
    assert_eq!((account.take(at(24)), account.take(at(25))), (None, Some(first.clone())));
    account.sent(&first, &sent(&[]), at(25));
    assert_eq!(account.take(at(29)).unwrap().alerts, first.alerts[1..]);
}

#[test]
fn a_clock_that_steps_back_holds_up_no_message_for_long() {
    let (mut account, mut limit) = (Account::default(), RateLimit::default());
    account.observe(vec![failures(1, 3600)], at(3600));
    account.take(at(3605)).unwrap();
    account.observe(vec![failures(1, 3600)], at(0));
    assert!(account.take(at(60)).is_some());

    let seconds = Duration::from_secs;
    let turns = [3600, 0, 3, 4].map(|second| limit.acquire(seconds(4), at(second)));
    assert_eq!(turns, [Ok(()), Err(seconds(4)), Err(seconds(1)), Ok(())]);
}
