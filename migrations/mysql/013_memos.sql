CREATE TABLE TaskMemo (
  name varchar(128) NOT NULL PRIMARY KEY,
  version bigint NOT NULL,
  value mediumtext NOT NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin
  COMMENT='Taskbell: what servers have counted, and which alerts they have sent';
