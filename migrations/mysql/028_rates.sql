CREATE TABLE TaskRate (
  type varchar(256) NOT NULL,
  subject varchar(129) NOT NULL,
  lastStart bigint NOT NULL,
  PRIMARY KEY (type, subject)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin
  COMMENT='Taskbell: the last start under each rate limit';
