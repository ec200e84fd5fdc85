CREATE TABLE IF NOT EXISTS payments (
  merchant varchar(32),
  order_id bigint,
  state varchar(8) NOT NULL,
  PRIMARY KEY (merchant, order_id)
);
