SELECT $auction, $bidder, $price, item_name, seller FROM auctions WHERE id = $auction AND category = 10;
INSERT INTO early_bids SELECT $auction, $bidder, $price WHERE NOT EXISTS (SELECT 1 FROM auctions WHERE id = $auction);
