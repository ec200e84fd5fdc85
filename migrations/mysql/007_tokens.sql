CREATE TABLE TaskToken (
  id bigint NOT NULL AUTO_INCREMENT PRIMARY KEY
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin
  COMMENT='Taskbell: its counter gives the fencing tokens, so never TRUNCATE it';
