collections:
  acme/listings:
    key: [/id]
    schema:
      type: object
      required: [id]
      properties:
        id: { type: integer }
        title: { type: string }
        status: { enum: [draft, live, sold] }
        cents: { type: integer }
        _meta:
          type: object
          properties:
            op: { enum: [c, u, d] }

  # Only the key is written down. The other fields are inferred from what the lambda emits.
  acme/storefront:
    key: [/id]
    writeSchema:
      type: object
      required: [id]
      properties:
        id: { type: integer }
    readSchema:
      allOf:
        - $ref: flow://write-schema
        - $ref: flow://inferred-schema
    derive:
      using: { sqlite: {} }
      transforms:
        - name: fromListings
          source: acme/listings
          shuffle: any
          lambda: storefront.sql

tests:
  acme/tests/only-live-listings-show:
    - ingest:
        collection: acme/listings
        documents:
          - { id: 1, title: "  Oak desk ", status: live, cents: 24000 }
          - { id: 2, title: Lamp, status: live, cents: 1550 }
          - { id: 3, title: Rug, status: live, cents: 8000 }
          - { id: 4, title: Stool, status: live, cents: 900 }
    - ingest:
        collection: acme/listings
        documents:
          - { id: 3, title: Rug, status: sold, cents: 8000 }
          - { id: 4, _meta: { op: d } }
    - verify:
        collection: acme/storefront
        documents:
          - { id: 1, title: Oak desk, price: "240.00" }
          - { id: 2, title: Lamp, price: "15.50" }
          - { id: 3, _meta: { op: d } }
          - { id: 4, _meta: { op: d } }
