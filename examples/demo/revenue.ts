import type { Document, SourceFromOrders } from "flow/demo/revenue.ts";

// Each order is a total of one. The schema's `reduce` annotations add them up.
export function fromOrders(doc: SourceFromOrders): Document {
  return { country: doc.country, orders: 1, cents: doc.cents, largest: doc.cents };
}
