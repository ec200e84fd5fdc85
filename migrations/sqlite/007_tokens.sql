CREATE TABLE TaskToken (
  -- Taskbell: its counter gives the fencing tokens
  id INTEGER PRIMARY KEY AUTOINCREMENT
);
