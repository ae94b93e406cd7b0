"""Markdown tables, printed a row at a time so that a failure keeps the rows before it."""


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_heading(title: str, *columns: str) -> None:
    print()
    print_row(title, *columns)
    print(f"|---|{'--:|' * len(columns)}", flush=True)


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f}"
