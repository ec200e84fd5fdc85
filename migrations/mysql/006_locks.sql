CREATE TABLE TaskLock (
  mutexId varchar(128) NOT NULL PRIMARY KEY,
  owner varchar(64) NOT NULL,
  expiresAt datetime(3) NOT NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin
  COMMENT='Taskbell: mutexes, when there is no lock service';
