CREATE TABLE TaskExecutor (
  address varchar(255) COLLATE "C" NOT NULL,
  name varchar(256) COLLATE "C" NOT NULL,
  registeredUntil timestamptz(3) NOT NULL,
  server varchar(64) COLLATE "C",
  heldUntil timestamptz(3) NOT NULL,
  CONSTRAINT Taskbell_TaskExecutor PRIMARY KEY (address)
);
COMMENT ON TABLE TaskExecutor IS 'Taskbell: XXL-JOB executors, and the server that stands in for each';
