collections:
  shop/orders:
    topic: {name: orders, format: json, start: latest}
    key: [/id]
    projections: {who: {location: /customer, partition: true}}
    schema: &order
      type: object
      required: [id, customer]
      properties: {id: {type: integer, minimum: 0}, customer: {$ref: "#/$defs/name"}}
      $defs: {name: {type: string, pattern: "^a", default: a}}
  shop/spend:
    key: [/customer]
    schema:
      <<: *order
      reduce: {strategy: merge}
      if: {required: [total]}
      then: {properties: {total: {type: integer, reduce: {strategy: sum}}}}
    derive:
      using: {sqlite: {}}
      shards: {count: 4, maxTxnDuration: 1s}
      transforms:
        - name: fromOrders
          source: {name: shop/orders, notBefore: "2024-01-01T00:00:00Z"}
          shuffle: {key: [/customer]}
          readDelay: 1h
          lambda: |
            SELECT $customer;
materializations:
  shop/table:
    endpoint: {postgres: {url: "${URL}"}}
    bindings: [{source: shop/spend, resource: {table: spend}, fields: {recommended: true}}]
tests:
  shop/test:
    - ingest: {collection: shop/orders, documents: [{id: 1, customer: a}]}
