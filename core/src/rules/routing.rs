//! Which version's workers get a run.

use super::snapshot::Snapshot;
use crate::control::canary::Verdict;
use crate::route::Route;
use crate::run::RouteOverride;

/// Returns the route override that sends the task to a rollout's canary, if the task is in the
/// rollout's share and a canary worker is alive.
pub(super) fn rollout_share(
    task_id: &str,
    route: &Route,
    snapshot: &Snapshot,
) -> Option<RouteOverride> {
    let rollout = snapshot.controls.rollout(&route.task_type).filter(|_| route.canary.is_none())?;
    let is_served = || snapshot.is_served(&route.at_version(Some(rollout.version.clone())));
    (rollout.includes(task_id) && is_served())
        .then(|| RouteOverride::Rollout(rollout.version.clone()))
}

/// Returns the route override that a run on `route` should have now, given its `current` one.
pub(super) fn route_override(
    task_id: &str,
    route: &Route,
    current: Option<&RouteOverride>,
    snapshot: &Snapshot,
) -> Option<RouteOverride> {
    let Some(version) = &route.canary else {
        return rollout_share(task_id, route, snapshot).filter(|share| Some(share) == current);
    };
    match snapshot.controls.verdict(version) {
        Some(Verdict::Aborted) => Some(RouteOverride::Abort),
        // Its workers have been restarted as stable ones.
        Some(Verdict::Promoted) if !snapshot.is_served(route) => Some(RouteOverride::Fallback),
        _ => current.filter(|route_override| **route_override == RouteOverride::Fallback).cloned(),
    }
}
