CREATE TABLE TaskRound (
  taskId varchar(256) NOT NULL,
  scheduledAt datetime(3) NOT NULL,
  round int NULL,
  outcome varchar(16) NULL,
  isManual tinyint NOT NULL DEFAULT 0,
  pending varchar(16) NULL,
  isBackfill tinyint NOT NULL DEFAULT 0,
  noDownstream tinyint NOT NULL DEFAULT 0,
  changedAt datetime(3) NOT NULL,
  PRIMARY KEY (taskId, scheduledAt),
  KEY IX_TaskRound_pending (taskId, pending, isBackfill, scheduledAt),
  KEY IX_TaskRound_changed (changedAt)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin
  COMMENT='Taskbell: each planned time of the tasks in chains and of those with finish_by';
