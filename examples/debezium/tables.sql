CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT);
CREATE TABLE orders (customer_id INTEGER, id INTEGER, cents INTEGER, PRIMARY KEY (customer_id, id)) WITHOUT ROWID;
