CREATE TABLE TaskWorker (
  id varchar(280) NOT NULL PRIMARY KEY,
  host varchar(255) NOT NULL,
  pid bigint NOT NULL,
  canaryVersion varchar(20) NULL,
  types mediumtext NOT NULL,
  slots int NOT NULL,
  running int NOT NULL,
  stopping tinyint NOT NULL DEFAULT 0,
  app varchar(64) NULL,
  lockKind varchar(32) NOT NULL,
  namespace varchar(64) NOT NULL,
  startedAt datetime(3) NOT NULL,
  heartbeatAt datetime(3) NOT NULL,
  aliveUntil datetime(3) NOT NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin
  COMMENT='Taskbell: workers and their heartbeats';
