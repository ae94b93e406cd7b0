DELETE FROM waiting WHERE id = $id RETURNING id, coalesce(amount, 0) AS amount, $code AS code;
INSERT INTO waiting SELECT $id, NULL, $code WHERE changes() = 0;
