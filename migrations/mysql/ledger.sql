CREATE TABLE TaskMigration (
  version int NOT NULL PRIMARY KEY,
  name varchar(64) NOT NULL,
  appliedAt datetime(3) NOT NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin
  COMMENT='Taskbell: the migrations applied';
