SELECT $auction, $price WHERE $auction % 123 = 0;
