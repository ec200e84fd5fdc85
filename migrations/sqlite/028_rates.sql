CREATE TABLE TaskRate (
  -- Taskbell: the last start under each rate limit
  type TEXT NOT NULL,
  subject TEXT NOT NULL,
  lastStart INTEGER NOT NULL,
  PRIMARY KEY (type, subject)
);
