CREATE TABLE IF NOT EXISTS payments (
  merchant varchar(32),
  order_id bigint,
  state varchar(8) NOT NULL,
  PRIMARY KEY (merchant, order_id)
);

CREATE TABLE IF NOT EXISTS ledger (
  id bigint AUTO_INCREMENT PRIMARY KEY,
  merchant varchar(32) NOT NULL,
  order_id bigint NOT NULL,
  reference varchar(64) NOT NULL
);
