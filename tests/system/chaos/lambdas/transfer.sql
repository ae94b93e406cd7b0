DELETE FROM waiting WHERE id = $id RETURNING id, $amount AS amount, coalesce(code, 0) AS code;
INSERT INTO waiting SELECT $id, $amount, NULL WHERE changes() = 0;
