CREATE TABLE TaskBulk (
  id bigint NOT NULL AUTO_INCREMENT PRIMARY KEY,
  actor varchar(128) NOT NULL,
  request text NOT NULL,
  activeKey varchar(32) NULL,
  state varchar(16) NOT NULL,
  listedTo varchar(256) NULL,
  total bigint NOT NULL,
  changed bigint NOT NULL,
  unchanged bigint NOT NULL,
  refused bigint NOT NULL,
  createdAt datetime(3) NOT NULL,
  nextAt datetime(3) NOT NULL,
  endedAt datetime(3) NULL,
  stoppedBy varchar(128) NULL,
  UNIQUE (activeKey)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin
  COMMENT='Taskbell: actions on all the tasks that match a filter';
