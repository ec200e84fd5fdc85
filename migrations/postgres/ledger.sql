CREATE TABLE TaskMigration (
  version integer NOT NULL,
  name varchar(64) COLLATE "C" NOT NULL,
  appliedAt timestamptz(3) NOT NULL,
  CONSTRAINT Taskbell_TaskMigration PRIMARY KEY (version)
);
COMMENT ON TABLE TaskMigration IS 'Taskbell: the migrations applied';
