CREATE TABLE TaskLink (
  parentId varchar(256) COLLATE utf8mb4_general_ci NOT NULL,
  childId varchar(256) COLLATE utf8mb4_general_ci NOT NULL,
  ordinal int NOT NULL,
  options text,
  state varchar(16) NOT NULL,
  succeeded tinyint NOT NULL DEFAULT 0,
  failed tinyint NOT NULL DEFAULT 0,
  mended tinyint NOT NULL DEFAULT 0,
  fresh tinyint NOT NULL,
  PRIMARY KEY (parentId, childId, ordinal),
  KEY IX_TaskLink_child (childId),
  KEY IX_TaskLink_fresh (fresh)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin
  COMMENT='Taskbell: which tasks run after which';
