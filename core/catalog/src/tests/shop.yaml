import: [customers.yaml]
collections:
  shop/orders:
    topic: orders
    key: [/id]
    schema: schemas/order.yaml
    projections:
      region: {location: /region, partition: true}
  shop/spend:
    key: [/customer]
    schema:
      type: object
      reduce: {strategy: merge}
      required: [customer]
      properties:
        customer: {type: string}
        total: {type: integer, reduce: {strategy: sum}}
    derive:
      using: {sqlite: {migrations: [tables.sql]}}
      shards: {count: 4}
      onError: deadLetter
      transforms:
        - name: fromOrders
          source: {name: shop/orders, partitions: {include: {region: [eu]}}}
          shuffle: {key: [/customer]}
          readDelay: 90s
          lambda: SELECT $customer, $cents AS total;
        - name: fromCustomers
          source: shop/customers
          shuffle: {key: [/name]}
          lambda: SELECT $name AS customer;
  shop/alerts:
    derive:
      using: {python: {module: alerts.py}}
      transforms:
        - {name: fromSpend, source: shop/spend}
materializations:
  shop/totals:
    endpoint: {kafka: {}}
    bindings:
      - {source: shop/spend, resource: {topic: spend}}
  shop/tables:
    endpoint: {postgres: {url: "postgres://app:hunter2@db/shop", hardDelete: true}}
    bindings:
      - source: shop/spend
        resource: {table: spend}
        fields: {recommended: 1, exclude: [total]}
captures:
  shop/webhook:
    endpoint: {http: {token: "${TOKEN}"}}
    bindings:
      - {resource: {path: orders}, target: shop/orders}
tests:
  shop/tests/spend:
    - ingest:
        collection: shop/orders
        documents: [{id: 1, customer: ada, cents: 250, region: eu}]
    - verify:
        collection: shop/spend
        documents:
          - {customer: ada, total: 250}
          - {customer: bo}
