CREATE TABLE TaskRound (
  -- Taskbell: each planned time of the tasks in chains and of those with finish_by
  taskId TEXT NOT NULL,
  scheduledAt TEXT NOT NULL,
  round INTEGER,
  outcome TEXT,
  isManual INTEGER NOT NULL DEFAULT 0,
  pending TEXT,
  isBackfill INTEGER NOT NULL DEFAULT 0,
  noDownstream INTEGER NOT NULL DEFAULT 0,
  changedAt TEXT NOT NULL,
  PRIMARY KEY (taskId, scheduledAt)
);
CREATE INDEX IX_TaskRound_pending ON TaskRound (taskId, pending, isBackfill, scheduledAt);
CREATE INDEX IX_TaskRound_changed ON TaskRound (changedAt);
