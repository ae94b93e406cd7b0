SELECT $id AS order_id, $customer$id AS customer, value ->> '$.sku' AS sku, value ->> '$.product.name' AS name,
       (value ->> '$.quantity') * (value ->> '$.cents') AS cents
FROM jsonb_each($lines);
