//! The kinds of change in the audit trail.

use crate::words;

words! {
    pub enum AuditAction {
        Create = "create",
        Edit = "edit",
        Pause = "pause",
        Resume = "resume",
        RunNow = "run_now",
        Retry = "retry",
        Rerun = "rerun",
        Signal = "signal",
        Backfill = "backfill",
        Cancel = "cancel",
        Delete = "delete",
        StopBulk = "stop_bulk",
        SetShard = "set_shard",
        JoinSet = "join_set",
        Hold = "hold",
        Release = "release",
        SetWorker = "set_worker",
        SetHost = "set_host",
        SetLimit = "set_limit",
        SetCalendar = "set_calendar",
        RollOut = "roll_out",
        RollBack = "roll_back",
        EndRollout = "end_rollout",
        SetVerdict = "set_verdict",
    }
}
