CREATE TABLE TaskControl (
  kind varchar(32) COLLATE "C" NOT NULL,
  name varchar(280) COLLATE "C" NOT NULL,
  value text NOT NULL,
  CONSTRAINT Taskbell_TaskControl PRIMARY KEY (kind, name)
);
COMMENT ON TABLE TaskControl IS 'Taskbell: holds, drains, limits, rollouts and calendars';
