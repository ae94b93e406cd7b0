collections:
  acme/transfers:
    key: [/id]
    schema: &transfer
      type: object
      required: [id, payer, payee, cents]
      properties:
        id: { type: integer }
        payer: { type: string, description: "An account, or `cash` for a deposit" }
        payee: { type: string }
        cents: { type: integer, minimum: 1 }

  acme/decisions:
    key: [/id]
    schema:
      allOf: [*transfer]
      required: [approved]
      properties:
        approved: { type: boolean }
    derive:
      using:
        sqlite:
          migrations:
            - CREATE TABLE accounts (name TEXT PRIMARY KEY, cents INTEGER NOT NULL) WITHOUT ROWID;
      transforms:
        - name: debit
          source: acme/transfers
          shuffle: { key: [/payer] }
          lambda: |
            UPDATE accounts SET cents = cents - $cents WHERE name = $payer AND cents >= $cents;
            SELECT $id, $payer, $payee, $cents, changes() OR $payer = 'cash' AS approved;
        # The payee's account may be in another shard, so the derivation sends itself the decision.
        - name: credit
          source: acme/decisions
          shuffle: { key: [/payee] }
          priority: 1
          lambda: |
            INSERT INTO accounts SELECT $payee, $cents WHERE $approved
            ON CONFLICT DO UPDATE SET cents = cents + $cents;

  acme/balances:
    key: [/account]
    schema:
      type: object
      reduce: { strategy: merge }
      required: [account, cents]
      properties:
        account: { type: string }
        cents: { type: integer, reduce: { strategy: sum } }
    derive:
      using: { sqlite: {} }
      transforms:
        - name: fromDecisions
          source: acme/decisions
          shuffle: any
          lambda: |
            SELECT $payer AS account, -$cents AS cents WHERE $approved AND $payer != 'cash';
            SELECT $payee AS account, $cents WHERE $approved AND $payee != 'cash';

tests:
  acme/tests/no-account-is-overdrawn:
    - ingest:
        collection: acme/transfers
        documents: [{ id: 1, payer: cash, payee: ada, cents: 1000 }]
    - ingest:
        collection: acme/transfers
        documents:
          - { id: 2, payer: ada, payee: grace, cents: 700 }
          - { id: 3, payer: ada, payee: linus, cents: 700 }
          - { id: 4, payer: linus, payee: ada, cents: 1 }
    - ingest:
        description: Grace spends what she was paid.
        collection: acme/transfers
        documents: [{ id: 5, payer: grace, payee: linus, cents: 650 }]
    - verify:
        collection: acme/decisions
        documents:
          - { id: 1, approved: true }
          - { id: 2, approved: true }
          - { id: 3, approved: false }
          - { id: 4, approved: false }
          - { id: 5, approved: true }
    - verify:
        collection: acme/balances
        documents:
          - { account: ada, cents: 300 }
          - { account: grace, cents: 50 }
          - { account: linus, cents: 650 }
