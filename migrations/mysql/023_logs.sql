CREATE TABLE TaskLog (
  fencingToken bigint NOT NULL,
  startsAt bigint NOT NULL,
  endsAt bigint NOT NULL,
  takeovers int NOT NULL,
  isLast tinyint NOT NULL,
  writtenAt datetime(3) NOT NULL,
  content mediumtext NOT NULL,
  PRIMARY KEY (fencingToken, startsAt)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin
  COMMENT='Taskbell: the logs that are too long for the history, in chunks';
