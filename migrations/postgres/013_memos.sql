CREATE TABLE TaskMemo (
  name varchar(128) COLLATE "C" NOT NULL,
  version bigint NOT NULL,
  value text NOT NULL,
  CONSTRAINT Taskbell_TaskMemo PRIMARY KEY (name)
);
COMMENT ON TABLE TaskMemo IS 'Taskbell: what servers have counted, and which alerts they have sent';
