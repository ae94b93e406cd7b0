CREATE TABLE auctions (id INTEGER PRIMARY KEY, category INTEGER, item_name TEXT, seller INTEGER);
CREATE TABLE early_bids (auction INTEGER, bidder INTEGER, price INTEGER);
CREATE INDEX early_bids_by_auction ON early_bids (auction);
