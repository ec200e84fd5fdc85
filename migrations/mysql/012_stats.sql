CREATE TABLE TaskStat (
  minutes int NOT NULL,
  startsAt datetime(3) NOT NULL,
  type varchar(256) NOT NULL,
  succeeded bigint NOT NULL,
  failed bigint NOT NULL,
  failedAttempts bigint NOT NULL,
  totalMillis bigint NOT NULL,
  longestMillis bigint NOT NULL,
  lateness text NOT NULL,
  PRIMARY KEY (minutes, startsAt, type),
  KEY IX_TaskStat_type (type, minutes, startsAt)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin
  COMMENT='Taskbell: the history, summed by time and type';
