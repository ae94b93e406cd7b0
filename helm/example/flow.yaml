# What the chart runs until it is given a catalog: each customer's total spend.
collections:
  example/orders:
    schema:
      type: object
      required: [customer, cents]
      properties:
        customer: { type: string }
        cents: { type: integer }

  example/spend:
    key: [/customer]
    schema:
      type: object
      reduce: { strategy: merge }
      required: [customer, total]
      properties:
        customer: { type: string }
        total: { type: integer, reduce: { strategy: sum } }
    derive:
      using: { sqlite: {} }
      transforms:
        - name: fromOrders
          source: example/orders
          shuffle: any
          lambda: sql/spend.sql

tests:
  example/tests/orders-add-up:
    - ingest:
        collection: example/orders
        documents: [{ customer: ada, cents: 500 }, { customer: ada, cents: 700 }]
    - verify:
        collection: example/spend
        documents: [{ customer: ada, total: 1200 }]
