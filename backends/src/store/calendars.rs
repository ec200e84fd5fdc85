//! Finding the tasks that use a calendar, by their lanes.

use taskbell_core::name::Name;
use taskbell_core::task::Plan;

use super::batch::listed;
use super::lanes::{CALENDAR_LANES, UNTIMED_LANES};
use super::session::Db;

impl Db<'_> {
    /// What follows FROM for the waiting tasks that use a calendar, and for the running ones.
    #[cfg(feature = "oversight")]
    pub fn active_calendar_users(&self, name: &Name) -> [String; 2] {
        let waiting = self.calendar_users(name, (CALENDAR_LANES..UNTIMED_LANES).map(i64::from));
        [waiting, self.calendar_users(name, [super::lanes::OPEN_LANE.into()])]
    }

    fn calendar_users(&self, name: &Name, lanes: impl IntoIterator<Item = i64>) -> String {
        format!(
            "{} WHERE t.lane IN ({}) AND t.schedulePlan LIKE '%{}%'",
            self.tasks_by_lane(),
            listed(lanes, |lane| lane.to_string()),
            Plan::calendar_key(name),
        )
    }
}
