CREATE TABLE TaskStep (
  stepsId bigint NOT NULL,
  name varchar(128) COLLATE "C" NOT NULL,
  state varchar(16) COLLATE "C" NOT NULL,
  kind varchar(16) COLLATE "C" NOT NULL,
  taskId varchar(256) COLLATE "C" NOT NULL,
  attempt integer NOT NULL,
  fencingToken bigint NOT NULL,
  mark bigint NOT NULL,
  storedAt timestamptz(3) NOT NULL DEFAULT date_trunc('milliseconds', clock_timestamp()),
  waitMillis bigint,
  signalName varchar(128) COLLATE "C",
  value text,
  CONSTRAINT Taskbell_TaskStep PRIMARY KEY (stepsId, name, state)
);
COMMENT ON TABLE TaskStep IS 'Taskbell: the steps, delays and waits that runs have stored';
