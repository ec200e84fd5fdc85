CREATE TABLE TaskRate (
  type varchar(256) COLLATE "C" NOT NULL,
  subject varchar(129) COLLATE "C" NOT NULL,
  lastStart bigint NOT NULL,
  CONSTRAINT Taskbell_TaskRate PRIMARY KEY (type, subject)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000,
  autovacuum_vacuum_cost_delay = 0);
COMMENT ON TABLE TaskRate IS 'Taskbell: the last start under each rate limit';
