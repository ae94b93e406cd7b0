SELECT $auction, 1 AS bids, $price AS total, $price AS low, $price AS high;
