CREATE TABLE TaskHistory (
  id bigint NOT NULL AUTO_INCREMENT PRIMARY KEY,
  taskId varchar(256) COLLATE utf8mb4_general_ci NOT NULL,
  type varchar(256) NOT NULL,
  round int NOT NULL,
  shard int NOT NULL,
  attempt int NOT NULL,
  outcome varchar(32) NOT NULL,
  error text,
  note text,
  output text,
  data text,
  worker varchar(280) NULL,
  canaryVersion varchar(20) NULL,
  via varchar(16) NULL,
  fencingToken bigint NULL,
  roundId char(36) NULL,
  scheduledAt datetime(3) NULL,
  startedAt datetime(3) NULL,
  endedAt datetime(3) NOT NULL,
  retryAt datetime(3) NULL,
  KEY IX_TaskHistory_task (taskId, id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin
  COMMENT='Taskbell: a row for each attempt';
