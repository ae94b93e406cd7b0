INSERT OR IGNORE INTO seen VALUES ($auction, $bidder);
SELECT $auction, $bidder, $price WHERE changes();
