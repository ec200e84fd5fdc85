CREATE TABLE Task (
  id varchar(256) NOT NULL,
  type varchar(256) NOT NULL,
  firstTriggerTime datetime(3) NULL,
  cronString varchar(1000) NULL,
  dataMap text,
  nextTriggerTime datetime(3) NULL,
  round int NOT NULL DEFAULT 0,
  createTime datetime NOT NULL DEFAULT CURRENT_TIMESTAMP,
  timeZoneId varchar(64) NULL DEFAULT 'GMT',
  mutexId varchar(128) NULL,
  canaryVersion varchar(20) NULL,
  contextMap text,
  status int NULL DEFAULT 0,
  priority int NOT NULL DEFAULT 2,
  options text,
  openRound varchar(36) NULL INVISIBLE,
  openRuns int NOT NULL DEFAULT 0 INVISIBLE,
  failedRuns int NOT NULL DEFAULT 0 INVISIBLE,
  endedRuns int NOT NULL DEFAULT 0 INVISIBLE,
  cancelled tinyint NOT NULL DEFAULT 0 INVISIBLE,
  requested tinyint NOT NULL DEFAULT 0 INVISIBLE,
  declaration char(32) NULL INVISIBLE,
  lane tinyint AS (CASE
    WHEN openRound IS NOT NULL THEN 20
    WHEN status = 3 THEN NULL
    WHEN status BETWEEN 2 AND 5 THEN 40 + status
    WHEN status NOT BETWEEN 0 AND 1 THEN 30
    ELSE LEAST(GREATEST(priority, 0), 4) + IF(nextTriggerTime IS NULL, 10, 0)
  END) STORED INVISIBLE,
  PRIMARY KEY (id),
  KEY IX_Task_nextTriggerTime (nextTriggerTime, id),
  KEY IX_Task_lane (lane, type, canaryVersion, nextTriggerTime)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
