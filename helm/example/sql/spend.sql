SELECT $customer, $cents AS total;
