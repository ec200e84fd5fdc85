CREATE TABLE IF NOT EXISTS stock (
  item varchar(64) PRIMARY KEY,
  available int NOT NULL
);

CREATE TABLE IF NOT EXISTS orders (
  id int AUTO_INCREMENT PRIMARY KEY,
  item varchar(64) NOT NULL,
  quantity int NOT NULL,
  state varchar(8) NOT NULL,
  placed_at datetime NOT NULL DEFAULT CURRENT_TIMESTAMP
);

INSERT IGNORE INTO stock VALUES ('tea', 100);
