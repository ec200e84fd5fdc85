use proptest::collection::vec;

use super::*;
use crate::property;

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn rate(text: &str) -> Rate {
    text.parse().unwrap()
}

/// The groups that get a start, if each asks in turn at the same moment.
fn admitted(limit: Limit, groups: &str) -> String {
    let mut usage = LimitUsage::default();
    let admit = |group: &&str| {
        let start = usage.next_start(&limit, group, NOW, CLAIM_AHEAD);
        start.inspect(|_| usage.add(&limit, group, NOW)).is_ok()
    };
    groups.split(' ').filter(admit).collect()
}

#[test]
fn a_group_at_its_limit_leaves_the_types_room_to_others() {
    let runs = Limit { runs: Some(4), runs_per_group: Some(2), ..Limit::default() };
    assert_eq!(admitted(runs, "a a a b A c"), "aabA");
    let rates =
        Limit { rate: Some(rate("20/s")), rate_per_group: Some(rate("1/s")), ..Limit::default() };
    assert_eq!(admitted(rates, "a a b b c d"), "abc");
}

#[test]
fn no_period_holds_more_starts_than_the_rate_however_late_each_is() {
    let asks = vec((0..30_000u64, 0.0..=1.0f64, 0..3usize), 300);
    property::check(100, (1..60u32, 1..20u32, asks), |(count, per_group, asks)| {
        let [all, each] = [count, per_group].map(|count| Some(rate(&format!("{count}/s"))));
        let limit = Limit { rate: all, rate_per_group: each, ..Limit::default() };
        let (mut usage, mut now, mut starts) = (LimitUsage::default(), NOW, Vec::new());
        for (micros, lateness, group) in asks {
            now += Duration::from_micros(micros);
            let group = ["", "a", "b"][group];
            if let Ok(start) = usage.next_start(&limit, group, now, CLAIM_AHEAD) {
                usage.add(&limit, group, now);
                starts.push((start + max_late(&limit).unwrap().mul_f64(lateness), group));
            }
        }
        assert!(!starts.is_empty());
        for (from, group) in &starts {
            let period = *from..=*from + Duration::from_secs(1);
            let within = || starts.iter().filter(|(start, _)| period.contains(start));
            assert!(within().count() <= count as usize);
            assert!(within().filter(|(_, other)| other == group).count() <= per_group as usize);
        }
    });
}

#[test]
fn the_interval_leaves_97_percent_of_a_rate() {
    for rate in ["1/s", "50/s", "2000/s", "600/m", "1000/h"].map(rate) {
        let used = rate.period().div_duration_f64(interval(rate) * rate.count());
        assert!((0.97..1.0).contains(&used), "{rate}: {used}");
    }
}

#[test]
fn a_changed_rate_counts_from_the_last_start() {
    let limit = |text| Limit { rate: Some(rate(text)), ..Limit::default() };
    let mut usage = LimitUsage::default();
    usage.add(&limit("1/h"), "", NOW);
    let next = |text| usage.next_start(&limit(text), "", NOW, CLAIM_AHEAD).ok();
    assert_eq!([next("1/h"), next("10/s")], [None, Some(NOW + Duration::from_millis(103))]);
}

#[test]
fn a_slow_worker_finds_a_lead_that_is_enough_and_one_stall_adds_little() {
    let millis = Duration::from_millis;
    let mut lead = Duration::ZERO;
    for _ in 0..6 {
        lead = next_lead(lead, lead, millis(200).saturating_sub(lead), millis(20));
    }
    assert!((millis(180)..=millis(200)).contains(&lead), "{lead:?}");
    assert_eq!(next_lead(millis(0), millis(0), millis(5000), millis(20)), millis(10));
    assert_eq!(next_lead(millis(160), millis(160), millis(0), millis(20)), millis(150));
}
