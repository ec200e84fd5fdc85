CREATE TABLE TaskWorker (
  id varchar(280) COLLATE "C" NOT NULL,
  host varchar(255) COLLATE "C" NOT NULL,
  pid bigint NOT NULL,
  canaryVersion varchar(20) COLLATE "C",
  types text NOT NULL,
  slots integer NOT NULL,
  running integer NOT NULL,
  stopping boolean NOT NULL DEFAULT FALSE,
  app varchar(64) COLLATE "C",
  lockKind varchar(32) COLLATE "C" NOT NULL,
  namespace varchar(64) COLLATE "C" NOT NULL,
  startedAt timestamptz(3) NOT NULL,
  heartbeatAt timestamptz(3) NOT NULL,
  aliveUntil timestamptz(3) NOT NULL,
  CONSTRAINT Taskbell_TaskWorker PRIMARY KEY (id)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000,
  autovacuum_vacuum_cost_delay = 0);
COMMENT ON TABLE TaskWorker IS 'Taskbell: workers and their heartbeats';
