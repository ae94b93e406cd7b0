"""Prints the table that the demo has filled."""

import sqlite3
import sys

QUERY = "SELECT country, orders, cents, largest FROM revenue ORDER BY cents DESC"

print(f"\n{'country':8}{'orders':>10}{'revenue':>16}{'largest':>12}")
for country, orders, cents, largest in sqlite3.connect(sys.argv[1]).execute(QUERY):
    print(f"{country:8}{orders:>10,}{cents / 100:>16,.2f}{largest / 100:>12,.2f}")
