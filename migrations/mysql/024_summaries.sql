CREATE TABLE TaskSummary (
  firstId bigint NOT NULL,
  lastId bigint NOT NULL,
  type varchar(256) NOT NULL,
  worker varchar(280) NULL,
  outcome varchar(32) NOT NULL,
  isRetried tinyint NOT NULL,
  attempts int NOT NULL,
  firstStartedAt datetime(3) NOT NULL,
  firstEndedAt datetime(3) NOT NULL,
  lastEndedAt datetime(3) NOT NULL,
  PRIMARY KEY (firstId)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin
  COMMENT='Taskbell: which attempts each block of the history has, for searches';
