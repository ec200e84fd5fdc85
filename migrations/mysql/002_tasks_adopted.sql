ALTER TABLE Task
  MODIFY firstTriggerTime datetime(3) NULL,
  MODIFY cronString varchar(1000) NULL,
  MODIFY nextTriggerTime datetime(3) NULL,
  MODIFY round int NOT NULL DEFAULT 0,
  MODIFY createTime datetime NOT NULL DEFAULT CURRENT_TIMESTAMP,
  MODIFY timeZoneId varchar(64) NULL DEFAULT 'GMT',
  MODIFY contextMap text,
  MODIFY status int NULL DEFAULT 0,
  MODIFY priority int NOT NULL DEFAULT 2,
  ADD options text,
  ADD openRound varchar(36) NULL INVISIBLE,
  ADD openRuns int NOT NULL DEFAULT 0 INVISIBLE,
  ADD failedRuns int NOT NULL DEFAULT 0 INVISIBLE,
  ADD endedRuns int NOT NULL DEFAULT 0 INVISIBLE,
  ADD cancelled tinyint NOT NULL DEFAULT 0 INVISIBLE,
  ADD requested tinyint NOT NULL DEFAULT 0 INVISIBLE,
  ADD declaration char(32) NULL INVISIBLE,
  ADD lane tinyint AS (CASE
    WHEN openRound IS NOT NULL THEN 20
    WHEN status = 3 THEN NULL
    WHEN status BETWEEN 2 AND 5 THEN 40 + status
    WHEN status NOT BETWEEN 0 AND 1 THEN 30
    ELSE LEAST(GREATEST(priority, 0), 4) + IF(nextTriggerTime IS NULL, 10, 0)
  END) STORED INVISIBLE,
  ADD KEY IX_Task_lane (lane, type, canaryVersion, nextTriggerTime);
