CREATE TABLE TaskRound (
  taskId varchar(256) COLLATE "C" NOT NULL,
  scheduledAt timestamptz(3) NOT NULL,
  round integer,
  outcome varchar(16) COLLATE "C",
  isManual boolean NOT NULL DEFAULT FALSE,
  pending varchar(16) COLLATE "C",
  isBackfill boolean NOT NULL DEFAULT FALSE,
  noDownstream boolean NOT NULL DEFAULT FALSE,
  changedAt timestamptz(3) NOT NULL,
  CONSTRAINT Taskbell_TaskRound PRIMARY KEY (taskId, scheduledAt)
);
CREATE INDEX IX_TaskRound_pending ON TaskRound (taskId, pending, isBackfill, scheduledAt);
CREATE INDEX IX_TaskRound_changed ON TaskRound (changedAt);
COMMENT ON TABLE TaskRound IS 'Taskbell: each planned time of the tasks in chains and of those with finish_by';
