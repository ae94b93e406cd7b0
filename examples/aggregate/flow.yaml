collections:
  acme/rides:
    schema:
      type: object
      required: [station, started, minutes]
      properties:
        station: { type: string }
        started: { type: string, format: date-time }
        minutes: { type: integer, minimum: 0 }

  acme/station-days:
    key: [/station, /day]
    schema:
      type: object
      reduce: { strategy: merge }
      required: [station, day, rides, minutes, shortest, longest]
      properties:
        station: { type: string }
        day: { type: string, format: date }
        rides: { type: integer, reduce: { strategy: sum } }
        minutes: { type: integer, reduce: { strategy: sum } }
        shortest: { type: integer, reduce: { strategy: minimize } }
        longest: { type: integer, reduce: { strategy: maximize } }
    derive:
      using: { sqlite: {} }
      transforms:
        - name: fromRides
          source: acme/rides
          shuffle: any
          lambda: |
            SELECT $station, date($started) AS day, 1 AS rides,
              $minutes, $minutes AS shortest, $minutes AS longest;

materializations:
  acme/station-totals:
    endpoint: { kafka: {} }
    bindings:
      - { source: acme/station-days, resource: { topic: acme.station-totals } }

tests:
  acme/tests/totals-by-station-and-utc-day:
    - ingest:
        collection: acme/rides
        documents:
          - { station: harbour, started: "2026-05-01T08:00:00Z", minutes: 12 }
          - { station: park, started: "2026-05-01T09:15:00Z", minutes: 40 }
          - { station: harbour, started: "2026-05-02T07:00:00Z", minutes: 9 }
    - ingest:
        collection: acme/rides
        documents:
          - { station: harbour, started: "2026-05-02T01:30:00+02:00", minutes: 30 }
    - verify:
        collection: acme/station-days
        documents:
          - { station: harbour, day: "2026-05-01", rides: 2, minutes: 42, shortest: 12, longest: 30 }
          - { station: harbour, day: "2026-05-02", rides: 1, minutes: 9, shortest: 9, longest: 9 }
          - { station: park, day: "2026-05-01", rides: 1, minutes: 40 }
