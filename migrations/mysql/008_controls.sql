CREATE TABLE TaskControl (
  kind varchar(32) NOT NULL,
  name varchar(280) NOT NULL,
  value mediumtext NOT NULL,
  PRIMARY KEY (kind, name)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin
  COMMENT='Taskbell: holds, drains, limits, rollouts and calendars';
