collections:
  acme/orders:
    key: [/id]
    schema:
      type: object
      required: [id, customer, items]
      properties:
        id: { type: integer }
        customer: { type: string }
        items:
          type: array
          items:
            type: object
            required: [sku, cents]
            properties:
              sku: { type: string }
              cents: { type: integer }
              quantity: { type: integer, minimum: 1 }

  acme/order-lines:
    key: [/order, /line]
    schema:
      type: object
      required: [order, line, customer, sku, cents]
      properties:
        order: { type: integer }
        line: { type: integer }
        customer: { type: string }
        sku: { type: string }
        cents: { type: integer }
    derive:
      using: { typescript: { module: lines.ts } }
      transforms:
        - { name: fromOrders, source: acme/orders, shuffle: any }

tests:
  acme/tests/a-line-for-each-item:
    - ingest:
        collection: acme/orders
        documents:
          - { id: 1, customer: ada, items: [{ sku: pen, cents: 150, quantity: 4 }, { sku: ink, cents: 700 }] }
          - { id: 2, customer: grace, items: [] }
          - { id: 3, customer: linus, items: [{ sku: pad, cents: 300 }] }
    - verify:
        collection: acme/order-lines
        documents:
          - { order: 1, line: 1, customer: ada, sku: pen, cents: 600 }
          - { order: 1, line: 2, customer: ada, sku: ink, cents: 700 }
          - { order: 3, line: 1, customer: linus, sku: pad, cents: 300 }
