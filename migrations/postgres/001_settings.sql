CREATE TABLE TaskSetting (
  name varchar(64) COLLATE "C" NOT NULL,
  value text NOT NULL,
  CONSTRAINT Taskbell_TaskSetting PRIMARY KEY (name)
);
COMMENT ON TABLE TaskSetting IS 'Taskbell: what every process must agree on';
