SELECT $id, trim($title) AS title, printf('%.2f', $cents / 100.0) AS price
WHERE $status = 'live' AND $_meta$op IS NOT 'd';

-- A listing that is deleted, or no longer live, must leave the storefront and not just stop changing.
SELECT $id, json_object('op', 'd') AS _meta
WHERE $status IS NOT 'live' OR $_meta$op = 'd';
