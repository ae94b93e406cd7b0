"""Prints COUNT seeded, untidy orders as JSON lines: odd spellings, repeats, test orders and empty ones."""

import json
import random
import sys

COUNTRIES = {"US": 30, "DE": 18, "GB": 14, "FR": 12, "JP": 10, "BR": 9, "IN": 7}


def main(count: int) -> None:
    rng = random.Random(1)
    order: dict[str, object] = {}
    for number, country in enumerate(rng.choices(list(COUNTRIES), list(COUNTRIES.values()), k=count)):
        if not order or rng.random() > 0.05:
            spelling = rng.choice([country, country, country.lower(), f" {country} "])
            order = {"id": number, "country": spelling, "cents": max(0, int(rng.lognormvariate(8, 1)) - 200)}
            if rng.random() < 0.01:
                order["test"] = True
        print(json.dumps(order))


if __name__ == "__main__":
    main(int(sys.argv[1]))
