CREATE TABLE TaskStep (
  stepsId bigint NOT NULL,
  name varchar(128) NOT NULL,
  state varchar(16) NOT NULL,
  kind varchar(16) NOT NULL,
  taskId varchar(256) NOT NULL,
  attempt int NOT NULL,
  fencingToken bigint NOT NULL,
  mark bigint NOT NULL,
  storedAt datetime(3) NOT NULL DEFAULT (UTC_TIMESTAMP(3)),
  waitMillis bigint NULL,
  signalName varchar(128) NULL,
  value mediumtext NULL,
  PRIMARY KEY (stepsId, name, state)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin
  COMMENT='Taskbell: the steps, delays and waits that runs have stored';
