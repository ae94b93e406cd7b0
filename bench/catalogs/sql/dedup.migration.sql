CREATE TABLE seen (auction INTEGER, bidder INTEGER, PRIMARY KEY (auction, bidder)) WITHOUT ROWID;
