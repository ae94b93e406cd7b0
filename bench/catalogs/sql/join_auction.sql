INSERT INTO auctions VALUES ($id, $category, $item_name, $seller);
SELECT auction, bidder, price, $item_name, $seller FROM early_bids WHERE auction = $id AND $category = 10;
DELETE FROM early_bids WHERE auction = $id;
