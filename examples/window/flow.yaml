collections:
  acme/failed-logins:
    schema:
      type: object
      required: [user, address]
      properties:
        user: { type: string }
        address: { type: string }

  acme/alerts:
    schema:
      type: object
      required: [user, alert]
      properties:
        user: { type: string }
        alert: { enum: [raised, cleared] }
        address: { type: string }
    derive:
      using: { python: { module: alerts.py } }
      transforms:
        # Each failure is read twice: as it enters the window, and ten minutes later as it leaves.
        - { name: enter, source: acme/failed-logins, shuffle: { key: [/user] } }
        - { name: leave, source: acme/failed-logins, shuffle: { key: [/user] }, readDelay: 10m }

tests:
  acme/tests/three-failures-in-the-window:
    - ingest:
        collection: acme/failed-logins
        documents:
          - { user: ada, address: 192.0.2.1 }
          - { user: grace, address: 192.0.2.7 }
          - { user: ada, address: 192.0.2.2 }
          - { user: grace, address: 192.0.2.7 }
          - { user: ada, address: 192.0.2.3 }
          - { user: ada, address: 192.0.2.4 }
    - verify:
        description: A verify lets the ten minutes pass.
        collection: acme/alerts
        documents:
          - { user: ada, alert: raised, address: 192.0.2.3 }
          - { user: ada, alert: cleared }

  acme/tests/old-failures-do-not-count:
    - ingest: &twice
        collection: acme/failed-logins
        documents: [{ user: ada, address: 192.0.2.1 }, { user: ada, address: 192.0.2.1 }]
    - verify: &no-alerts
        collection: acme/alerts
        documents: []
    - ingest: *twice
    - verify: *no-alerts
