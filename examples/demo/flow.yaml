# Raw orders in, revenue by country out: cleansed in SQL, deduplicated in Python, totalled in TypeScript.
collections:
  demo/orders:
    schema:
      type: object
      required: [id, country, cents]
      properties:
        id: { type: integer }
        country: { type: string }
        cents: { type: integer }
        test: { type: boolean, default: false }

  demo/clean-orders:
    schema: &order
      type: object
      required: [id, country, cents]
      properties:
        id: { type: integer }
        country: { type: string, pattern: "^[A-Z]{2}$" }
        cents: { type: integer, minimum: 1 }
    derive:
      using: { sqlite: {} }
      transforms:
        - name: cleanse
          source: demo/orders
          shuffle: any
          lambda: |
            SELECT $id, upper(trim($country)) AS country, $cents
            WHERE $cents > 0 AND NOT $test;

  demo/unique-orders:
    schema: *order
    derive:
      using: { python: { module: unique.py } }
      transforms:
        - name: firstOnly
          source: demo/clean-orders
          shuffle: { key: [/id] }

  demo/revenue:
    key: [/country]
    schema:
      type: object
      reduce: { strategy: merge }
      required: [country, orders, cents, largest]
      properties:
        country: { type: string }
        orders: { type: integer, reduce: { strategy: sum } }
        cents: { type: integer, reduce: { strategy: sum } }
        largest: { type: integer, reduce: { strategy: maximize } }
    derive:
      using: { typescript: { module: revenue.ts } }
      transforms:
        - name: fromOrders
          source: demo/unique-orders
          shuffle: any

materializations:
  demo/report:
    endpoint: { sqlite: { path: "${DEMO_DATABASE}" } }
    bindings:
      - { source: demo/revenue, resource: { table: revenue } }

tests:
  demo/tests/each-real-order-counts-once:
    - ingest:
        collection: demo/orders
        documents:
          - { id: 1, country: " de", cents: 500 }
          - { id: 1, country: DE, cents: 500 }
          - { id: 2, country: De, cents: 700 }
          - { id: 3, country: DE, cents: 900, test: true }
          - { id: 4, country: FR, cents: 0 }
    - verify:
        collection: demo/revenue
        documents:
          - { country: DE, orders: 2, cents: 1200, largest: 700 }
