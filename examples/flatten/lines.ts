import type { Document, SourceFromOrders } from "flow/acme/order-lines.ts";

export function fromOrders(order: SourceFromOrders): Document[] {
  return order.items.map((item, index) => ({
    order: order.id,
    line: index + 1,
    customer: order.customer,
    sku: item.sku,
    cents: item.cents * (item.quantity ?? 1),
  }));
}
