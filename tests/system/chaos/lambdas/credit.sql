INSERT OR IGNORE INTO accounts VALUES ($payee, 0, 100, 0);
UPDATE accounts SET seq = seq + 1, delta = -$delta, balance = balance - $delta
WHERE account = $payee AND $delta < 0
RETURNING account, seq, balance, delta, $id AS id, $payee AS payee;
