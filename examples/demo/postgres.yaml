# The demo with a PostgreSQL table too, as compose.yaml runs it.
import: [flow.yaml]

materializations:
  demo/warehouse:
    endpoint: { postgres: { url: "${DATABASE_URL}" } }
    bindings:
      - { source: demo/revenue, resource: { table: revenue } }
