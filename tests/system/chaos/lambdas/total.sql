SELECT $account, 1 AS entries, $delta AS change;
