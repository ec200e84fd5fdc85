//! Tests of when messages are sent, on a simulated clock.

use taskbell_core::admin::issue::Issue;
use taskbell_core::say;

use super::*;
use crate::monitoring::alerts::rate_limit::RateLimit;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_900_000_000 + second).unwrap()
}

fn condition(kind: Kind, count: i64) -> Alert {
    let issue = Issue { count: count as u64, ..Issue::new(kind, "job", say!("trouble")) };
    Alert::new(Some("shop"), &issue, String::new())
}

fn failures(count: i64, last: i64) -> Alert {
    Alert { happened_at: Some(at(last)), ..condition(Kind::Failed, count) }
}

fn sent(deferred: &[&str]) -> Delivery {
    Delivery::Sent { alerts: 1, deferred: deferred.iter().map(ToString::to_string).collect() }
}

/// Checks once a second, and returns the attempted messages as `second:count` or `second:ended`.
fn tried(
    seconds: i64,
    found: impl Fn(i64) -> Option<Alert>,
    is_up: impl Fn(i64) -> bool,
) -> Vec<String> {
    let mut state = ChannelState::default();
    let mut tried = Vec::new();
    for second in 0..seconds {
        state.observe(found(second).into_iter().collect(), at(second));
        if let Some(message) = state.take_due(at(second)) {
            let delivery = if is_up(second) { sent(&[]) } else { Delivery::Failed };
            state.record_delivery(&message, &delivery, at(second));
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
fn continuing_failures_are_sent_less_and_less_often() {
    let found = |second| Some(failures(second, second));
    assert_eq!(tried(2200, found, |_| true), ["30:30", "330:330", "930:930", "2130:2130"]);
}

#[test]
fn a_brief_condition_is_not_sent_but_a_brief_failure_is() {
    let briefly = |alert: Alert| tried(60, |second| (second < 3).then(|| alert.clone()), |_| true);
    assert_eq!(briefly(condition(Kind::Overdue, 1)), [""; 0]);
    assert_eq!(briefly(failures(1, 0)), ["5:1", "9:ended"]);
}

#[test]
fn another_invalid_row_is_sent_but_a_longer_queue_is_not() {
    let growing = |kind| tried(999, |second| Some(condition(kind, 1 + second / 500)), |_| true);
    assert_eq!(growing(Kind::Invalid), ["5:1", "505:2"]);
    assert_eq!(growing(Kind::NoWorker), ["5:1"]);
}

#[test]
fn an_invalid_row_that_replaces_another_is_sent() {
    let row = |second: i64| Alert {
        tasks: vec![(second / 500).to_string()],
        ..condition(Kind::Invalid, 1)
    };
    assert_eq!(tried(999, |second| Some(row(second)), |_| true), ["5:1", "505:1"]);
}

#[test]
fn servers_that_disagree_do_not_make_it_flap() {
    let found = |second| (second % 3 == 0).then(|| condition(Kind::Unreachable, 1));
    assert_eq!(tried(100, found, |_| true), ["6:1"]);
}

#[test]
fn a_channel_that_was_down_gets_what_it_missed_in_order() {
    let found = |second| (second < 10).then(|| condition(Kind::NoWorker, 1));
    let all = ["5:1", "7:1", "11:1", "19:1", "35:1", "67:1", "127:1", "131:ended"];
    assert_eq!(tried(300, found, |second| second > 100), all);
}

#[test]
fn a_message_goes_to_a_second_server_only_if_the_first_never_reports() {
    let mut state = ChannelState::default();
    state.observe(vec![failures(1, 0)], at(0));
    assert_eq!([5, 44, 45].map(|second| state.take_due(at(second)).is_some()), [true, false, true]);
}

#[test]
fn deferred_recipients_get_everything_once_and_delay_nobody() {
    let mut state = ChannelState::default();
    let mut received = Vec::new();
    for second in 0..200 {
        state.observe((second < 10).then(|| failures(1, 0)).into_iter().collect(), at(second));
        let Some(message) = state.take_due(at(second)) else { continue };
        let to = [("a", 0), ("b", 10), ("c", 60)].into_iter();
        let (up, down): (Vec<_>, Vec<_>) = to
            .filter(|(name, _)| message.recipients.include(name))
            .partition(|(_, up_at)| *up_at <= second);
        let down: Vec<_> = down.into_iter().map(|(name, _)| name).collect();
        let delivery = if up.is_empty() { Delivery::Failed } else { sent(&down) };
        state.record_delivery(&message, &delivery, at(second));
        let what = if message.is_recovery { "ended" } else { "failed" };
        received.extend(up.iter().map(|(name, _)| format!("{second}:{name}:{what}")));
    }
    let expected = "5:a:failed 11:b:failed 15:a:ended 16:b:ended 67:c:failed 71:c:ended";
    assert_eq!((received.join(" ").as_str(), state.is_empty()), (expected, true));
}

#[test]
fn alerts_that_did_not_fit_or_were_postponed_go_later() {
    let mut state = ChannelState::default();
    state.observe(vec![failures(1, 0), Alert { subject: "z".into(), ..failures(2, 0) }], at(0));
    let first = state.take_due(at(5)).unwrap();
    state.record_delivery(&first, &Delivery::Postponed(Duration::from_secs(20)), at(5));
    assert_eq!((state.take_due(at(24)), state.take_due(at(25))), (None, Some(first.clone())));
    state.record_delivery(&first, &sent(&[]), at(25));
    assert_eq!(state.take_due(at(29)).unwrap().alerts, first.alerts[1..]);
}

#[test]
fn a_backward_clock_jump_delays_no_message_for_long() {
    let mut state = ChannelState::default();
    let mut limit = RateLimit::default();
    state.observe(vec![failures(1, 3600)], at(3600));
    state.take_due(at(3605)).unwrap();
    state.observe(vec![failures(1, 3600)], at(0));
    assert!(state.take_due(at(60)).is_some());

    let seconds = Duration::from_secs;
    let permits = [3600, 0, 3, 4].map(|second| limit.acquire(seconds(4), at(second)));
    assert_eq!(permits, [Ok(()), Err(seconds(4)), Err(seconds(1)), Ok(())]);
}
