DELETE FROM customers WHERE id = $id;
INSERT INTO customers SELECT $id, $name WHERE $_meta$op IS NOT 'd';

-- Each of this customer's orders gets the new name, or none.
SELECT orders.id, cents, name AS customer
FROM orders LEFT JOIN customers ON customers.id = customer_id
WHERE customer_id = $id;
