collections:
  acme/parcels:
    key: [/id]
    schema:
      type: object
      required: [id, recipient]
      properties:
        id: { type: string }
        recipient: { type: string }

  acme/scans:
    schema:
      type: object
      required: [parcel, depot]
      properties:
        parcel: { type: string }
        depot: { type: string }

  acme/notices:
    schema:
      type: object
      required: [parcel, recipient, depot]
      properties:
        parcel: { type: string }
        recipient: { type: string }
        depot: { type: string }
    derive:
      using: { python: { module: notices.py } }
      transforms:
        # Equal shuffle keys share their state, whatever each source calls the field.
        - { name: fromParcels, source: acme/parcels, shuffle: { key: [/id] } }
        - { name: fromScans, source: acme/scans, shuffle: { key: [/parcel] } }

tests:
  acme/tests/either-side-may-come-first:
    - ingest:
        collection: acme/parcels
        documents: [{ id: p1, recipient: ada }]
    - ingest:
        collection: acme/scans
        documents:
          - { parcel: p1, depot: Leeds }
          - { parcel: p2, depot: York }
          - { parcel: p2, depot: Hull }
          - { parcel: p3, depot: Bath }
    - verify:
        collection: acme/notices
        documents: [{ parcel: p1, recipient: ada, depot: Leeds }]
    - ingest:
        collection: acme/parcels
        documents: [{ id: p2, recipient: grace }]
    - verify:
        collection: acme/notices
        documents:
          - { parcel: p1, recipient: ada, depot: Leeds }
          - { parcel: p2, recipient: grace, depot: York }
          - { parcel: p2, recipient: grace, depot: Hull }
