DELETE FROM orders WHERE customer_id = $customer_id AND id = $id;
INSERT INTO orders SELECT $customer_id, $id, $cents WHERE $_meta$op IS NOT 'd';

SELECT $id, $cents, (SELECT name FROM customers WHERE id = $customer_id) AS customer
WHERE $_meta$op IS NOT 'd';

SELECT $id, $_meta WHERE $_meta$op = 'd';
