from demo.unique_orders import Context, SourceFirstOnly


def first_only(doc: SourceFirstOnly, ctx: Context) -> SourceFirstOnly | None:
    """Drops an order that has been seen before. The state is per shuffle key, which is the order's id."""
    if ctx.state.get("seen"):
        return None
    ctx.state.set("seen", True)
    return doc
