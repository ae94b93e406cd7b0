INSERT OR IGNORE INTO accounts VALUES ($payer, 0, 100, 0);
UPDATE accounts
SET seq = seq + 1, delta = iif(balance >= $amount, -$amount, 0), balance = balance - iif(balance >= $amount, $amount, 0)
WHERE account = $payer
RETURNING account, seq, balance, delta, $id AS id, $payee AS payee;
