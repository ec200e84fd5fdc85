CREATE TABLE TaskSetting (
  name varchar(64) NOT NULL PRIMARY KEY,
  value varchar(256) NOT NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin
  COMMENT='Taskbell: what every process must agree on';
