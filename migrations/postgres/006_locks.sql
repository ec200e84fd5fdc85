CREATE TABLE TaskLock (
  mutexId varchar(128) COLLATE "C" NOT NULL,
  owner varchar(64) COLLATE "C" NOT NULL,
  expiresAt timestamptz(3) NOT NULL,
  CONSTRAINT Taskbell_TaskLock PRIMARY KEY (mutexId)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000,
  autovacuum_vacuum_cost_delay = 0);
COMMENT ON TABLE TaskLock IS 'Taskbell: mutexes, when there is no lock service';
